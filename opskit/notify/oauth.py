"""Access tokens for a mail server, by OAuth's client credentials grant."""

from __future__ import annotations

import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import quote_plus

import httpx

from opskit.notify.webhook import object_in, request
from opskit.support.errors import InputError
from opskit.support.masking import quotable

NEEDED = ("OPSKIT_SMTP_TOKEN_URL", "OPSKIT_SMTP_CLIENT_ID", "OPSKIT_SMTP_CLIENT_SECRET")
MICROSOFT_SCOPE = "https://outlook.office365.com/.default"

_tokens: dict[OAuthClient, tuple[str, float]] = {}  # each with the time until which it is used


@dataclass(frozen=True)
class OAuthClient:
    token_url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str = MICROSOFT_SCOPE

    @classmethod
    def from_environment(cls, environment: Mapping[str, str]) -> OAuthClient | None:
        url, client_id, secret = values = [environment.get(name, "").strip() for name in NEEDED]
        if not any(values):
            return None
        if missing := [name for name, value in zip(NEEDED, values, strict=True) if not value]:
            raise InputError(f"Signing in to the mail server with OAuth also needs {' and '.join(missing)}.")
        if not url.lower().startswith("https://"):
            raise InputError(
                "OPSKIT_SMTP_TOKEN_URL must be an https:// URL, "
                "such as https://login.microsoftonline.com/TENANT/oauth2/v2.0/token."
            )
        return cls(url, client_id, secret, environment.get("OPSKIT_SMTP_SCOPE", "").strip() or MICROSOFT_SCOPE)

    def token(self, ca_bundle: str | None) -> str:
        """One token serves for half its life, since an endpoint throttles those who ask for each mail."""
        token, until = _tokens.get(self, ("", 0))
        if time.time() >= until:
            grant = self._ask(ca_bundle)
            token, life = grant["access_token"], str(grant.get("expires_in"))
            _tokens[self] = token, time.time() + (int(life) / 2 if life.isdecimal() else 0)
        return token

    def forget_token(self) -> None:
        _tokens.pop(self, None)

    def _ask(self, ca_bundle: str | None) -> dict[str, Any]:
        form = {"client_id": self.client_id, "client_secret": self.secret, "scope": self.scope}
        form["grant_type"] = "client_credentials"
        what, secrets = "The endpoint in OPSKIT_SMTP_TOKEN_URL", [self.secret, quote_plus(self.secret)]

        def fault_in(reply: httpx.Response) -> str | None:
            grant = object_in(reply.text)
            if reply.is_success and grant.get("access_token"):
                return None
            words = " ".join(str(grant[key]) for key in ("error", "error_description") if key in grant) or reply.text
            return f"gave no token for the mail ({quotable(f'{reply.status_code} {words}', secrets)})"

        return object_in(request(what, self.token_url, ca_bundle, fault_in, secrets, data=form).text)
