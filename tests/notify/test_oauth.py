"""Mail with OAuth, against servers on loopback that keep to what Microsoft documents."""

import logging
import os
import time
from base64 import b64encode
from pathlib import Path
from types import SimpleNamespace
from urllib.parse import parse_qsl

import pytest
from aiosmtpd.smtp import SMTP, AuthResult

import opskit
from opskit import callbacks
from opskit.callbacks import context
from opskit.cli import main
from opskit.config import read_settings
from opskit.notify import mail, oauth
from opskit.support.errors import DeliveryError, InputError
from tests.helpers.mailbox import Mailbox, server_context
from tests.helpers.scenario import Scenario
from tests.helpers.web import Reply, WebServer
from tests.notify.test_mail import message

MAILBOX, SECRET = "reports@example.com", "Qx8~hunter2+a&b=c.d_efghijklmnop"
FORM = {
    "grant_type": "client_credentials",
    "client_id": "the-app",
    "client_secret": SECRET,
    "scope": "https://outlook.office365.com/.default",
}
WRONG_SECRET = (
    "AADSTS7000215: Invalid client secret provided. Ensure the secret being sent in the request is the client secret "
    "value, not the client secret ID, for a secret added to app 'the-app'."
)


class Tenant(Mailbox):
    """A mailbox that takes only the latest token of its endpoint."""

    def __init__(self, authority):
        super().__init__(tls_context=server_context(authority), require_starttls=True)
        self.endpoint = WebServer(self._grant, server_context(authority))
        self.faults, self.token, self.refusal, self.asks_again = [], None, None, False

    async def handle_MAIL(self, server, session, envelope, address, options):
        envelope.mail_from = address
        return "250 OK" if session.authenticated else "530 5.7.57 Client not authenticated to send mail"

    def _grant(self, request):
        if self.faults:
            return self.faults.pop(0)
        if dict(parse_qsl(request.content.decode())) != FORM:
            return Reply(401, {"error": "invalid_client", "error_description": f"{WRONG_SECRET}\r\nTrace ID: 7"})
        self.token = f"hunter2-{len(self.endpoint.requests)}-{'t' * 1800}"
        return Reply(200, {"token_type": "Bearer", "expires_in": 3599, "access_token": self.token})

    async def auth_XOAUTH2(self, server, arguments):
        login = await server.challenge_auth("")
        if login == f"user={MAILBOX}\1auth=Bearer {self.token}\1\1".encode() and not self.refusal:
            return AuthResult(success=True)
        if self.asks_again:
            await server.challenge_auth('{"status": "401"}')
        refusal = self.refusal or "535 5.7.3 Authentication unsuccessful"
        await server.push(refusal.format(token=self.token, login=b64encode(login).decode()))
        return AuthResult(success=False, handled=True)


@pytest.fixture
def tenant(authority, monkeypatch):
    monkeypatch.setattr(SMTP, "line_length_limit", 12288)  # what RFC 4954 allows an answer; a command still has 512
    monkeypatch.setattr("opskit.notify.webhook.FIRST_PAUSE_SECONDS", 0.001)
    monkeypatch.setattr(oauth, "_tokens", {})
    authority.cert_pem.write_to_path("ca.pem")
    with Tenant(authority) as tenant, tenant.endpoint:
        for name, value in {
            "SMTP_URL": f"smtp://{MAILBOX}@127.0.0.1:{tenant.port}",
            "SMTP_TOKEN_URL": f"{tenant.endpoint.origin}/tenant/oauth2/v2.0/token",
            "SMTP_CLIENT_ID": " the-app",
            "SMTP_CLIENT_SECRET": f"{SECRET}\n",
            "CA_BUNDLE": str(Path("ca.pem").absolute()),
            "RECIPIENTS": "ops@example.com",
        }.items():
            monkeypatch.setenv(f"OPSKIT_{name}", value)
        yield tenant


def send():
    read_settings().mail_server().send(message())


def refusal():
    with pytest.raises(DeliveryError) as raised:
        send()
    assert "hunter2" not in str(raised.value)
    return str(raised.value)


def test_a_report_an_alert_and_a_callback_arrive_on_one_token(tenant, monkeypatch, caplog, capsys):
    caplog.set_level(logging.DEBUG)
    caplog.set_level(logging.ERROR, "mail.log")  # the server's own
    h = Scenario().dag().run("02:00", "02:10", "failed").task("load", "02:00", "02:10", "failed").history("03:00")
    h.save("night.opskit")
    opskit.Report(h, "Night").publish(to="ops@example.com")
    assert len(tenant.messages) == 1
    monkeypatch.setenv("OPSKIT_SOURCE", "night.opskit")
    main(["check"])
    assert any("etl" in received["Subject"] for received in tenant.messages[1:])
    callbacks.on_failure({})
    assert tenant.messages[-1]["Subject"] == "Failed: a task"
    assert {received["From"] for received in tenant.messages} == {MAILBOX}
    assert len(tenant.endpoint.requests) == 1
    assert "hunter2" not in caplog.text + str(capsys.readouterr()) + repr(read_settings().mail_server())


def test_a_callback_takes_the_client_from_airflows_variable(tenant, monkeypatch):
    saved = {name: value for name, value in os.environ.items() if name.startswith("OPSKIT_")}
    for name in saved:
        monkeypatch.delenv(name)
    monkeypatch.setattr(context, "variable", lambda: saved)
    monkeypatch.setattr("opskit.support.masking._from_elsewhere", {})
    callbacks.on_failure({})
    assert len(tenant.messages) == 1


def test_a_token_is_renewed_before_it_expires_and_after_a_refusal(tenant, monkeypatch):
    send()
    monkeypatch.setattr(oauth, "time", SimpleNamespace(time=lambda: time.time() + 3000))
    send()
    assert len(tenant.endpoint.requests) == 2
    tenant.token = "another"
    assert f"(535 5.7.3 Authentication unsuccessful). Check that the OAuth client may send as {MAILBOX}" in refusal()
    send()
    assert len(tenant.messages) == 3


@pytest.mark.parametrize("asks_again", [False, True])
def test_the_mail_server_is_quoted_without_the_token(tenant, asks_again):
    tenant.refusal, tenant.asks_again = "535 no to {token} in {login} or {login:.70}", asks_again
    assert "(535 no to *** in *** or ***)" in refusal()


def test_a_wrong_secret_is_explained_in_the_endpoints_words(tenant, monkeypatch):
    monkeypatch.setenv("OPSKIT_SMTP_CLIENT_SECRET", "the-id-of-hunter2")
    assert f"(401 invalid_client {WRONG_SECRET} Trace ID: 7)" in refusal()
    assert len(tenant.endpoint.requests) == 1


@pytest.mark.parametrize(
    ("reply", "words"),
    [
        (Reply(400, {"error": f"bad {SECRET}"}), "(400 bad ***)"),
        (Reply(400, "got Qx8~hunter2%2Ba%26b%3Dc.d_efghijklmnop"), "(400 got ***)"),
        (Reply(200, "<p>Sign in to the proxy</p>"), "Sign in to the proxy"),
        (Reply(200, b"[1]"), "(200 [1])"),
        (Reply(307, "moved", {"Location": "/elsewhere"}), "(307 moved)"),
        (Reply(503, "down for repairs"), "(503 down for repairs)"),
        (Reply(0), "could not be reached"),
    ],
)
def test_an_endpoint_that_gives_no_token_is_quoted(tenant, reply, words):
    tenant.faults = [reply] * 3
    assert words in refusal()


def test_passing_trouble_at_the_endpoint_loses_no_mail(tenant):
    tenant.faults = [Reply(503), Reply(429)]
    send()
    assert len(tenant.messages) == 1


def test_no_secret_goes_to_an_untrusted_endpoint_and_no_token_in_clear(tenant, mailbox, monkeypatch):
    monkeypatch.setenv("OPSKIT_SMTP_URL", f"smtp://{MAILBOX}@127.0.0.1:{mailbox.port}")
    monkeypatch.delenv("OPSKIT_CA_BUNDLE")
    assert "certificate verify failed" in refusal()
    monkeypatch.setattr(mail, "_is_loopback", lambda connection: False)
    assert "offers no TLS" in refusal()
    assert tenant.endpoint.requests == []


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [
        ("CLIENT_SECRET", " ", "also needs OPSKIT_SMTP_CLIENT_SECRET"),
        ("TOKEN_URL", "http://127.0.0.1:{port}/token", "must be an https:// URL"),
        ("URL", "smtp://127.0.0.1:{port}", "names the mailbox"),
    ],
)
def test_a_setting_that_cannot_work_is_named(tenant, monkeypatch, name, value, advice):
    monkeypatch.setenv(f"OPSKIT_SMTP_{name}", value.format(port=tenant.port))
    with pytest.raises(InputError, match=advice):
        send()
