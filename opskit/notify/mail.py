"""Email addresses and SMTP."""

from __future__ import annotations

import ipaddress
import re
import smtplib
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import EmailPolicy
from email.utils import formataddr, formatdate, make_msgid, parseaddr
from urllib.parse import unquote, urlsplit

from opskit.notify.oauth import NEEDED, OAuthClient
from opskit.support.errors import DeliveryError, InputError, RefusedError
from opskit.support.masking import quotable
from opskit.support.tls import CERTIFICATE_ADVICE, verifying_context

TIMEOUT_SECONDS = 30
_EXAMPLE = "smtp://user:password@mail.example.com:587"
_ADDRESS = r"[^\s<>@,;:\"()]+@[^\s<>@,;:\"()]+"
_MAILBOX = re.compile(rf"""[\s,;]*(?:("[^"\r\n]*"|[^<>@,;"\r\n]*)[ ]*<({_ADDRESS})>|(?:mailto:)?({_ADDRESS}))[\s,;]*""")


def parse_addresses(value: str | Sequence[str] | None) -> tuple[str, ...]:
    """Addresses from a list, or from text that separates them with commas, semicolons or spaces."""
    text = value if isinstance(value, str) else ",".join(map(str, value or ()))
    found, position = [], 0
    while text[position:].strip(" \t\r\n,;"):
        match = _MAILBOX.match(text, position)
        if not match or not (address := match[2] or match[3]).isascii():
            raise InputError(f"{text[position:].strip()!r} is not an email address like ops@example.com.")
        found.append(formataddr(((match[1] or "").strip('" '), address)))
        position = match.end()
    return tuple(dict.fromkeys(found))


class _Policy(EmailPolicy):
    def fold_binary(self, name: str, value: str) -> bytes:
        # Python moves a value of about 75 characters whole to a second line, which reads back with a leading space.
        return re.sub(rb"^([\w-]+:)\r?\n", rb"\1", super().fold_binary(name, value))


def new_message(subject: str, text: str, sender: str, to: Sequence[str]) -> EmailMessage:
    message = EmailMessage(_Policy())
    message["Subject"] = " ".join(subject.split())
    message["From"] = sender
    if to:
        message["To"] = ", ".join(to)
    message["Date"] = formatdate(usegmt=True)
    message["Message-ID"] = make_msgid(domain=parseaddr(sender)[1].rpartition("@")[2])
    message["Auto-Submitted"] = "auto-generated"
    message.set_content(text, cte="quoted-printable")
    return message


class _Smtp(smtplib.SMTP):
    """Keeps the last reply, which smtplib loses if the server refuses and then hangs up."""

    last_reply: tuple[int, bytes] = (0, b"")

    def getreply(self) -> tuple[int, bytes]:
        self.last_reply = super().getreply()
        return self.last_reply


class _Smtps(_Smtp, smtplib.SMTP_SSL):
    pass


class _SomeRefused(smtplib.SMTPRecipientsRefused):
    """The other recipients got the mail."""


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    implicit_tls: bool = False
    username: str = ""
    password: str = field(default="", repr=False)
    ca_bundle: str | None = None
    oauth: OAuthClient | None = None

    @classmethod
    def from_url(
        cls, url: str | None, ca_bundle: str | None = None, environment: Mapping[str, str] | None = None
    ) -> MailServer:
        if not url:
            raise InputError(f"No mail server is set. Set OPSKIT_SMTP_URL, such as {_EXAMPLE}.")
        malformed = InputError(
            "OPSKIT_SMTP_URL must be smtp:// or smtps://, then an optional login, the host and a port. "
            "Percent-encode any / ? # [ ] in the password."
        )
        try:
            parts = urlsplit(url)
            port = parts.port
        except ValueError:
            raise malformed from None
        if parts.scheme not in ("smtp", "smtps") or not parts.hostname:
            raise malformed
        if parts.path.strip("/") or parts.query or parts.fragment:
            raise malformed
        implicit_tls = parts.scheme == "smtps" or port == smtplib.SMTP_SSL_PORT
        username, password = unquote(parts.username or ""), unquote(parts.password or "")
        default_port = smtplib.SMTP_SSL_PORT if implicit_tls else 587 if username else smtplib.SMTP_PORT
        if (oauth := OAuthClient.from_environment(environment or {})) and not username:
            raise InputError(
                "With OAuth, OPSKIT_SMTP_URL names the mailbox, as in smtp://reports@example.com@smtp.office365.com."
            )
        return cls(parts.hostname, port or default_port, implicit_tls, username, password, ca_bundle, oauth)

    def __str__(self) -> str:
        return f"{self.host}:{self.port}"

    @property
    def default_sender(self) -> str:
        return self.username if "@" in self.username else f"opskit@{socket.gethostname()}"

    def check(self) -> bool:
        """Connects and signs in without sending. Returns whether the connection is encrypted."""
        with self._session() as smtp:
            return isinstance(smtp.sock, ssl.SSLSocket)

    def send(self, message: EmailMessage) -> None:
        with self._session() as smtp:
            if refused := smtp.send_message(message):
                raise _SomeRefused(refused)

    @contextmanager
    def _session(self) -> Iterator[_Smtp]:
        context, smtp = verifying_context(self.ca_bundle), None
        # All that the server is told in secret, since its refusal may repeat it.
        secrets = [self.password, _encoded(self.password), self._plain_login]
        try:
            with closing(self._connect(context)) as smtp:
                smtp.ehlo_or_helo_if_needed()
                if not self.implicit_tls and smtp.has_extn("starttls"):
                    smtp.starttls(context=context)
                    smtp.ehlo()
                if self.username:
                    self._sign_in(smtp, secrets)
                yield smtp
                with suppress(OSError):  # the mail is already accepted
                    smtp.quit()
        except OSError as error:
            if self.oauth:
                self.oauth.forget_token()  # a permission that is granted now shows only in a new one
            hung_up = isinstance(error, smtplib.SMTPServerDisconnected)
            cause = (
                smtplib.SMTPResponseException(*smtp.last_reply)
                if hung_up and smtp and smtp.last_reply[0] >= 400
                else error
            )
            is_refused = isinstance(cause, smtplib.SMTPDataError) and cause.smtp_code >= 500
            failure = RefusedError if is_refused else DeliveryError
            raise failure(f"The mail server {self} {self._problem(cause, secrets)}") from None

    def _problem(self, error: OSError, secrets: Sequence[str]) -> str:
        def said(code: int, words: bytes | str) -> str:
            return quotable(f"{code} {words.decode(errors='replace') if isinstance(words, bytes) else words}", secrets)

        match error:
            case ssl.SSLCertVerificationError():
                return f"has a certificate that is not trusted ({error.verify_message}). {CERTIFICATE_ADVICE}"
            case smtplib.SMTPRecipientsRefused():
                each = ", ".join(f"{address} ({said(*reply)})" for address, reply in error.recipients.items())
                return f"refused {each}.{' The other recipients got the mail.' * isinstance(error, _SomeRefused)}"
            case smtplib.SMTPAuthenticationError():
                advice = (
                    f"Check that the OAuth client may send as {self.username}."
                    if self.oauth
                    else f"Check the login in OPSKIT_SMTP_URL. For OAuth, set {', '.join(NEEDED)}."
                )
                return f"refused the login ({said(error.smtp_code, error.smtp_error)}). {advice}"
            case smtplib.SMTPSenderRefused():
                return (
                    f"refused mail from {error.sender} ({said(error.smtp_code, error.smtp_error)}). "
                    "Set OPSKIT_SENDER to an address that it accepts, or add a login to OPSKIT_SMTP_URL."
                )
            case smtplib.SMTPResponseException() if error.smtp_code >= 400:
                return f"refused the mail ({said(error.smtp_code, error.smtp_error)})."
        return (
            f"did not take the mail: {quotable(str(error), secrets).rstrip('.')}. "
            "Check the scheme, host and port in OPSKIT_SMTP_URL."
        )

    def _connect(self, context: ssl.SSLContext) -> _Smtp:
        if self.implicit_tls:
            return _Smtps(self.host, self.port, timeout=TIMEOUT_SECONDS, context=context)
        return _Smtp(self.host, self.port, timeout=TIMEOUT_SECONDS)

    @property
    def _plain_login(self) -> str:
        return _encoded(f"\0{self.username}\0{self.password}")

    def _sign_in(self, smtp: _Smtp, secrets: list[str]) -> None:
        assert smtp.sock is not None
        if not isinstance(smtp.sock, ssl.SSLSocket) and not _is_loopback(smtp.sock):
            raise DeliveryError(
                f"The mail server {self} offers no TLS, so the login was not sent. "
                "Use its smtps:// port, or a relay that needs no login."
            )
        if self.oauth:
            token = self.oauth.token(self.ca_bundle)
            login = _encoded(f"user={self.username}\1auth=Bearer {token}\1\1")
            secrets += [token, login]
            _authenticate(smtp, "XOAUTH2", login)
        elif (self.username + self.password).isascii():
            smtp.login(self.username, self.password)
        else:  # smtplib signs in with ASCII only; the PLAIN mechanism is defined on UTF-8
            _authenticate(smtp, "PLAIN", self._plain_login)


def _encoded(text: str) -> str:
    return b64encode(text.encode()).decode()


def _authenticate(smtp: _Smtp, mechanism: str, login: str) -> None:
    # A token is too long for the line of the command. A server may ask once more before it says why it refuses.
    for line in (f"AUTH {mechanism}", login, ""):
        code, reply = smtp.docmd(line)
        if code != 334:
            break
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, reply)


def _is_loopback(connection: socket.socket) -> bool:
    return ipaddress.ip_address(connection.getpeername()[0]).is_loopback
