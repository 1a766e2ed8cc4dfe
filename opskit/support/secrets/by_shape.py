"""Secrets that are known by their place in a URL, a header, a command or a call, or by their issuer's mark."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple

from opskit.support.secrets.syntax import VALUE, Span, patterns

URL_PASSWORD = r"""://[^\s:/]*+:(?!\d++[/"',)]|\{\w++\}@)(?:(?P<secret>\S+)@|\S*+)"""
_SAME_COMMAND = r"""(?:[^\n|;]|(?<=\\)\n){0,300}?[\s"']"""
_THEN = r"""(?:["'],)?[ =]*+"""
_WORD = r"\S{1,200}+[ ]"
_USER = r"(?<![\w.:/@-])[\w.-]{1,64}+"
_LABELLED_EMAIL = r"""(?i:(?:[\w.-]{0,30}(?:mail|mailto|account|recipient|sender|owner|author|contact)s?
    |to|from|b?cc|reply-to|group|sip):[\w.+-]++|(?:user|member|principal):[a-z./_+-]++)@[\w-]++\.[A-Za-z]"""


class Shape(NamedTuple):
    """The last group that `pattern` matches is the secret. To save time, a text must hold one of any `cues`."""

    cues: list[str]
    pattern: re.Pattern[str]


def _where(cues: str, source: str) -> Shape:
    return Shape(cues.lower().split(), *patterns(source))


def _after(words: str, source: str) -> Shape:
    """What follows any of these words, which a space separates."""
    return _where(words, rf"\b(?:{'|'.join(map(re.escape, words.split()))}){source}")


def _option(programs: str, option: str) -> Shape:
    return _after(programs, rf"\b{_SAME_COMMAND}{option}{_THEN}{VALUE}")


_ADDRESSES = [
    _where("://", URL_PASSWORD),
    _where("://", r"https?://(?P<secret>[\w-]{16,}+)@"),
    _where("? &", r"""[?&](?i:key|code|pw|session|sid|appid|sign)=(?P<secret>(?!\d{1,3}\b)[^\s&"')]++)"""),
    _after(
        "hooks.slack.com discord.com/api/webhooks discordapp.com/api/webhooks webhook.office.com ntfy.sh",
        r"""/(?P<secret>[^\s"']++)""",
    ),
    _where("/services/", r"url:[ ]/services/(?P<secret>T\w++/B\w++/\w++)"),
    # Telegram's token, in a path and alone.
    _where("/bot", r"/bot\d++:(?P<secret>[\w-]++)"),
    _where(":AA", r"(?<=\d{6}):(?P<secret>AA[\w-]{30,}+)"),
    # Apprise's addresses.
    _after("slack discord tgram msteams gchat mmost mmosts pover pagerduty opsgenie", r"""://(?P<secret>[^\s"']++)"""),
]
# A login with no scheme before it, as the drivers of Go and Oracle and a .pgpass file write one.
_LOGINS = [
    _where(
        "@tcp( @unix( @( @cloudsql", rf"""{_USER}:(?!//)(?P<secret>[^\s"']{{1,100}}?)@(?:(?:tcp|unix)?\(|cloudsql)"""
    ),
    _where("@", rf"""{_USER}:(?!//|\{{\w++\}}@)(?P<secret>[^\s"'@]{{1,100}}+)@(?!sha\d)[\w.-]*+(?::\d|/\w)"""),
    # With only a host after it, it must be told from a labelled email address, a digest and a Java object.
    _where(
        "@",
        rf"""(?=[A-Za-z])(?!{_LABELLED_EMAIL}){_USER}:(?![/<(\[{{$])(?P<secret>[^\s"':,]{{1,100}})
        @(?!sha\d|[\da-f]{{6,}}+\b)(?:[A-Za-z]|\d++(?:\.\d++){{3}})""",
    ),
    _where("@", rf"""{_USER}/(?P<secret>[^\s"'@/]{{1,100}}+)@(?://|\(DESC|(?!sha\d)[\w.-]++(?::\d{{4}}|/\w++["']))"""),
    _where("login", r"\b(?i:login):?[ ](?:with[ ]|as[ ])?[\w.@-]++[ ]/[ ](?P<secret>\S++)"),  # as people note one down
    _where(":5432: :5439: :6432: :*:", r""":(?:5432|5439|6432|\*):[\w*-]++:[\w.-]++:(?P<secret>[^\s"']++)"""),
]
_HEADERS = [
    _where(
        "authorization",
        r"""(?i:authorization)\\?["']?\]?[ ]?[:=,][ ]?b?\\?["']?(?:[A-Za-z][\w-]{2,15}[ ])?
        (?P<secret>(?![A-Za-z][a-z]*+[ ]\w)[\w.~+/=:-]{8,}+|(?<=Bearer[ ])[\w.~+/=-]++)""",
    ),
    _after(
        "bearer Bearer BEARER",
        r"\s++(?P<secret>(?![Tt]oken|[Aa]uth|[Cc]redential)[\w.~+/=-]{8,}+|(?=[A-Za-z]*+\d)[\w.~+/=-]++)",
    ),
    _after("Basic", r"[ ](?P<secret>(?=(?:[a-z\d+/]*+[A-Z]){4})(?![A-Z]++\b)[A-Za-z\d+/]{12,}+=*+)"),
    _after("Basic Bearer Token", rf"""[ ]["'][ ]?\+[ ]?(?=["']){VALUE}"""),
    _after("response=", r"""\\?"(?P<secret>[\da-f]{32,}+)"""),  # digest authentication
    _where(
        "cookie",
        r"""\b(?i:cookies?)\\?["']?[ ]?[:=][ ]?
        (?P<secret>\{[^}\n]*+|\\?["']?[\w.-]++=(?:[^\n"']|(?<==)"[^"\n]*+")*+)""",
    ),
]
_STATEMENTS = [
    _where(
        "identified password",
        rf"""(?i:\bidentified[ ](?:with[ ]\w++[ ])?by|\bset[ ]password[ ]for[ ]{_WORD}=)
        \s++(?=["']|\S*+(?:;|$)|[A-Za-z]*+\d){VALUE}""",
    ),
    _where("conn", r"""\b(?i:conn(?:ect)?)(?:[ ]|\(["'])\w++/(?P<secret>[^\s@/]++)@"""),
    _where("using", rf"(?i:\bconnect[ ]to[ ]{_WORD}user[ ]{_WORD}using[ ]){VALUE}"),
    _where(".logon", rf"(?i:\.logon)[ ][^\s,]{{1,200}}+,[ ]?{VALUE}"),
]
_CALLS = [
    _where(
        "auth .login credential",
        rf"""(?:(?i:auth)["']?[ ]?[=:]?[ ]?|\.login|\.authenticate|AuthProvider|(?:Plain|Password)Credentials?)
        \([^,()\n]{{1,80}},\s{{0,40}}(?=["']){VALUE}""",
    ),
    _after(
        "SecretStr SecretBytes Fernet AzureKeyCredential AzureSasCredential set_password",
        rf"""\(\s*+(?=b?["']){VALUE}""",
    ),
    _where("pass pw", rf"""(?i:,[ ]\w{{0,40}}(?:pass|pw)\w{{0,10}})[ ]=[ ]["'][^,\n]{{1,80}},[ ](?=["']){VALUE}"""),
    # pydantic cuts the middle out of a long input, and with it the name or the @ that marks a secret.
    _after("input_value=", r"(?P<secret>(?:\{|\S{1,20}://).{0,60}?\.\.\..{0,60}?),[ ]input_type="),
]
_ORACLE_LOGIN = r"""\\?["']?[\w$\#{}]++/(?P<secret>\\?"[^"\n]{1,100}"|[^\s@"']++)"""
_COMMANDS = [
    _where("--key", r"--key[ =](?P<secret>(?=[A-Za-z]*+\d)[A-Za-z\d]{12,}+)(?!\S)"),
    _after("mysql mariadb 7z", rf"\w*+{_SAME_COMMAND}-p(?=\S){VALUE}"),
    _after("docker podman az oc cf registry", rf"[ ]login\b{_SAME_COMMAND}-p{_THEN}{VALUE}"),
    _after("mongo", rf"\w*+{_SAME_COMMAND}-p{_THEN}{VALUE}"),
    _after("ldap", rf"\w++{_SAME_COMMAND}-w\b{_THEN}{VALUE}"),
    _option("sshpass beeline cqlsh cypher-shell hdbsql rabbitmqadmin ncftpput ncftpget", "-p"),
    _option("sqlcmd snowsql bcp isql osql tsql zip unzip mosquitto_pub mosquitto_sub", "-P"),
    _option("redis-cli", "-a"),
    _option("openssl", r"-k\b"),
    _option("vsql", r"-w\b"),
    _option("curl", r"-b(?=[ ]\S{1,80}=)"),
    _after(
        "curl lftp smbclient",
        rf"""\b{_SAME_COMMAND}(?:-[sSLfkv]{{0,5}}[uU]|--(?:proxy-)?user){_THEN}["']?[^\s:,%]{{1,200}}
        (?:[^\s:]{{0,200}}:|[,%])(?P<secret>[^\s"']++)""",
    ),
    _after("http", r"""s?[ ](?:-a|--auth)[ =][^\s:]{1,200}+:(?P<secret>[^\s"']++)"""),
    _where(
        "sqlplus sqlldr sqlcl expdp impdp rman",
        rf"""\b(?i:(?:sqlplus|sqlldr|sqlcl|expdp|impdp|rman)(?:64|\.exe)?)
        ["',]*+(?:[ ]++["']?(?:-\w++|target|catalog)["',]*+){{0,6}}[ ]++{_ORACLE_LOGIN}""",
    ),
    _after("sql", rf"[ ](?:-\w++[ ]){{0,3}}{_ORACLE_LOGIN}(?=[ ]?@)"),  # SQLcl's program
    _after("exp imp", rf"[ ]{_ORACLE_LOGIN}(?=@|[ ]\w++=)"),
    _after("isql iusql", rf"[ ](?:-[vb][ ]){{0,2}}(?:\w[\w.-]*+[ ]){{2}}(?![-<|]|[a-z]++[ ]){VALUE}"),  # unixODBC's
    _where("/user:", rf"(?<!/)(?i:/user:){_WORD}(?![/*]){VALUE}"),  # Windows' net use
    _after("userid= USERID=", _ORACLE_LOGIN),
    _after("sqlplus sqlldr expdp impdp jdbc:oracle:thin", r"\b[^\n/]{1,80}/(?P<secret>[^\s@/]++)@"),
    _after("kinit", rf"[ ]{_WORD}<<<[ ]?{VALUE}"),
    _after("vault", r"[ ]login[ ](?P<secret>[a-z]{1,3}\.\w{8,}+)"),
    _after("rabbitmqctl", rf"[ ](?:add_user|change_password)[ ]{_WORD}{VALUE}"),
    _after("htpasswd", rf"[ ]-\w{{0,4}}b\w{{0,4}}[ ]{_WORD}{_WORD}{VALUE}"),
    _after("alias", rf"[ ]set[ ]{_WORD}http{_WORD}{_WORD}{VALUE}"),  # MinIO's client
    _after(
        "echo",
        r"""[ ](?:-n[ ])?(?!["']?\$)(?P<secret>[^|\n]{1,200}?)[ ]?\|[ ]?
        (?:sudo[ ]-S|kinit|[^|\n]{1,200}--password-stdin)""",
    ),
]
_ISSUED = [
    _where(
        "",
        r"""(?<![\w-])(?P<secret>(?:AKIA|ASIA)[A-Z0-9]{16}\b
        | (?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|xapp-|[sr]k_(?:live|test)_|sk-|AIza|ya29\.|dapi|hvs\.|hf_|npm_
            |pypi-|shpat_|SG\.)(?=[\w.-]{0,60}?[A-Z\d][a-zA-Z\d]{7})[\w.-]{20,}+
        | eyJ[\w-]{8,}+\.[\w.-]{8,}+)""",
    ),
    # A private key: whole, without its end, or without its start.
    _where(
        "-----BEGIN",
        r"""-----BEGIN[A-Z ]{0,20}PRIVATE[ ]KEY[A-Z ]{0,6}-----
        (?P<secret>(?:(?!-----)[\s\S])*+(?=-----END)|(?:(?:\s|\\+n)*+[A-Za-z\d+/=]{16,}+)++)""",
    ),
    _where("", r"^(?P<secret>(?=.{0,60}[a-z])(?=.{0,60}[G-Z])[A-Za-z\d+/]{64,76}$(?:\n[A-Za-z\d+/=]++$)*+)"),
]
_SHAPES = [*_ADDRESSES, *_LOGINS, *_HEADERS, *_STATEMENTS, *_CALLS, *_COMMANDS, *_ISSUED]


def in_known_shapes(text: str) -> Iterator[Span]:
    lower_case = text.lower()
    for cues, pattern in _SHAPES:
        if not cues or any(cue in lower_case for cue in cues):
            yield from (found.span(found.lastgroup) for found in pattern.finditer(text) if found.lastgroup)
