"""Which names of variables, options and fields hold a secret."""

from __future__ import annotations

import re

# Finds the candidates quickly; `is_secret_name` decides.
NAME = re.compile(
    r"""(?ix) (?: (?<![\w.-])(?!(?<=%)[23][\dA-F]) | (?<=%[23][\dA-F]) )
    (?=[\w.-]{0,100}?(?:pass|pw|secret|token|key|sig|cred|auth|sess|cookie|jwt|_pat\b)) [\w.-]++"""
)

_WORD = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_SECRET = re.compile(
    r"""(?x) password | passwd | passphrase | passcode | \bjwt$ | [ ]pat$ | (?:secrets?|token)\b
    | \b(?:pass|pwd?|(?:db|pg|ssh|store|key)pass|sig|signature|credentials?|creds|cookie|auth$)\b
    | sess(?:ion)?id\b
    | (?:api|access|account|private|fernet|encryption|signing|licen[cs]e|master|shared|auth|subscription|app|
        application|client|consumer|sas|storage|routing|integration|service|secret|
        aes|gpg|pgp|cipher|hmac|jwt|admin|functions)[ ]?keys?\b"""
)
# `token_count` and `password_file` say something about a secret, and are not one.
_ABOUT = re.compile(
    r"""(?x) \b(?:file|path|dir|name|id|arn|ur[il]|endpoint|type|method|count|length|size|limit|usage|version|stdin|
    expir\w+|at|ttl|time|timeout|policy|required|enabled|backend|manager|provider|error|exception|invalid|failed|
    var|variable|py|sh|sql|json|com|net|io|rate)$ | ^(?:no|(?:next|page|continuation|max|num)\b.*)[ ]"""
)
# These find a row or a file, and may be hashes.
DATA_KEY = re.compile(
    r"""(?ix) (?:primary|foreign|unique|duplicate|surrogate|sort|dist|partition|cache|object|bucket|file|s3|public|host
    |date|idempotency|dedup|hash|row|record|order|customer|product)[ _-]?key\b | \bkey[ ]\(\w[\w, ]*+\)="""
)
_PASSWORD = re.compile(r"(?i)pass|pw")
# Hadoop's settings for Azure end in the account that they are for.
_ACCOUNT = re.compile(r"\.\w++\.\w++\.core\.windows\.net$")


def is_secret_name(name: str) -> bool:
    return _says_secret(name) or is_any_key(name)


def is_any_key(name: str) -> bool:
    """Whether it may as well name a key in data as a secret one, like `MAPS_KEY` and `JOIN_KEY`."""
    if name.lower().endswith(("routing_key", "account_key")):  # PagerDuty's and Azure's are secrets, and others are not
        return True
    return name.endswith("_KEY") and not _says_secret(name) and not DATA_KEY.search(name)


def is_password_name(name: str) -> bool:
    return bool(_PASSWORD.search(name))


def _says_secret(name: str) -> bool:
    words = " ".join(_WORD.findall(_ACCOUNT.sub("", name[-200:]))).lower()
    return bool(_SECRET.search(words)) and not _ABOUT.search(words)
