"""Values that follow a secret-like name."""

from __future__ import annotations

import re
from collections.abc import Iterator

from opskit.support.secrets.in_code import secret_literals
from opskit.support.secrets.looks import is_stand_in, looks_like_name, looks_random
from opskit.support.secrets.names import NAME, is_any_key, is_password_name, is_secret_name
from opskit.support.secrets.syntax import VALUE, Span, line_before, patterns, unquoted

_CLOSE = r"""(?:\\{0,7}["'])?\]?"""
_GAP = r"[ \t]*+(?:\\?\r?\n[ \t]*+)?"
_CALL = r"[\w.]{1,80}[(\[]"
# After a colon, these begin a sentence and not a value: "Invalid token: it has expired".
_SENTENCE = rf"(?-i:[A-Za-z][a-z_.']*+,?[ ](?!\w+[:=])\w|\d{{3}}[ ]|[\w.]{{0,80}}(?:Error|Exception)\b|\[Errno|{_CALL})"
_LOOK_UP = re.compile(r"""\((?:key=)?b?["']$""")
_BEFORE_KEY = re.compile(r"(?i)\b(?:api|secret|access|account|licen[cs]e) $")
_DBT_TOTALS = re.compile(r"PASS=\d++ WARN=")
_GETTER = re.compile(r"""(?:get\w{0,20}|env\w{0,4}|pop)[(\[]\s*+(?:key=)?["']$""")
_ANNOTATION = r"(?:[ ]*+:[ ]*+(?:Annotated\[.{1,120}?\]|[\w.\[\]]{1,40}+)(?:[ ]\|[ ]None)?(?=[ ]=))?"
_ASSIGNS = rf"""(?:{_CLOSE}{_ANNOTATION}[ ]?=[ ]?|["']:[ ]?)"""
# Python code, in which only the literals can be secrets.
_COLLECTION = r"""[\[{]\s*+["']"""
_CALLS = re.compile(
    rf"""{_ASSIGNS}(?:(?<=[ ]=[ ])(?={_CALL}|{_COLLECTION})|(?={_CALL}(?:b?["']|\n|default=))|(?=\(\n))"""
)
_COMBINES = re.compile(rf"""{_ASSIGNS}(?=(?:[\w.]{{1,80}}|"[^"\n]{{0,200}}"|'[^'\n]{{0,200}}')[ ](?:or|if|\+)[ ])""")

# What an error says before a piece of a query, before a secret that it lacks, and before one that was refused.
_PARSING = re.compile(r"(?i)\b(?:unexpected|unrecogni[sz]ed|unsupported|illegal|expected|near|at) $")
_ABSENT = re.compile(
    r"""(?ix) \b(?:missing|no|not|cannot|can't|unable|unknown|undefined|required|failed|error
    |(?:fetch|read|load|retriev|gett|skipp)ing)
    (?:[ ](?!with|using|by\b)[a-z]++){0,4}[ ]$"""
)
_REFUSED = re.compile(r"(?i)\b(?:invalid|bad|expired) (?:[a-z]++ )?$")
_IN_SENTENCE = re.compile(r"[a-z](?<!with)(?<![Uu]sing) (?:API )?$")
_VARIABLE = re.compile(r"[A-Z]++(?:_[A-Z\d]++)++")
_REASON_CODE = re.compile(r"[A-Z_]++|(?:[A-Z][a-z]++){2,}|[a-z]++(?:_[a-z]++)++")
_WAY_TO_LOG_IN = re.compile(
    r"""(?ix) (?:kerberos|gssapi|spnego|negotiate|ntlm|ldap|(?:no)?sasl|plain|custom|basic|digest|bearer|oauth2?|oidc
    |saml|sso|jwt|iam|google|m?tls|scram-sha-\d++|anonymous|disabled|enabled)[.,;)]?"""
)
_LONGEST_QUERY_TOKEN = 30

# What may follow a secret-like name.
_ASSIGNED = patterns(
    # pydantic quotes the input that a field refused, in its message and in its list of errors.
    r"\n[ ]++.{0,300}?\binput_value=(?P<secret>.{1,200}?)(?:,[ ]input_type=|$)",
    rf"""["'],?[)\]],[ ].msg.:.{{0,300}}?["']input["']:[ ]{VALUE}""",
    rf"""{_CLOSE}{_ANNOTATION}(?:[ ]++(?:=>|:=|==?)[ ]*+|=>|=)(?:\\\n)?{VALUE}""",
    rf"""[ ]?=(?:[ ]++|[ ]*+\(?\n[ ]*+)(?=["']){VALUE}|=\n(?=\S++$)(?P<wrapped>\S++)""",
    rf"""{_CLOSE}[ ]*+:{_GAP}(?=[bu]?\\*+["']){VALUE}""",
    r"""%3[Dd](?P<secret>(?:(?!%3[Bb]|%26)[^\s&"'])++)""",
    rf"""{_CLOSE},?\s++["']?[Vv]alue{_CLOSE}[:=][ ]?{VALUE}""",  # an entry of a pod's environment
    r"""(?:</name>\s*+<value)?>(?P<secret>[^<\n]++)</""",
    r""":[ ]*+[|>][+-]?\n(?P<indent>[ ]++)(?P<secret>.*+(?:\n(?P=indent).*+)*+)""",
)
_AFTER_OPTION = patterns(rf"""(?:\\?["'],|(?=\s)){_GAP}(?!["']?-){VALUE}""")
_AFTER_KEYWORD = patterns(rf"""\s++(?=E?["']|\$\$){VALUE}""")
# getenv("DB_PASS", "X"), or a pair that is not two variables' names
_DEFAULT = patterns(
    rf"""["'],{_GAP}(?:\w++=\w++,{_GAP}){{0,3}}(?:default(?:_var)?=)?(?=b?["'])(?!.[A-Z]++_[A-Z_]++["']){VALUE}"""
)
# getenv("DB_PASS") or getenv("OTHER") or "X"
_OR = r"\s++or\s++"
_FALLBACK = patterns(
    rf"""["'](?:,[^()\n]{{1,40}})?[)\]](?:{_OR}[\w.]++(?:\([^()\n]{{0,80}}\))?){{0,3}}{_OR}(?=b?["']){VALUE}"""
)
# These could also be a sentence about something that merely has such a name, such as a DAG.
_IN_PROSE = patterns(
    rf"""{_CLOSE}(?:[ ]provided)?[ ]?:(?!:)(?:[ \t]*+\n[ \t]*+(?=\S*+(?<!:)$)|[ \t]*+)(?!{_SENTENCE}){VALUE}""",
    r"""[ \t](?:is[ ]|->[ ]|\|[ ])?(?![a-z]++/[a-z\d/]++\s)
        (?P<secret>(?=[A-Za-z+/!@#$%^&*]*+\d)(?=\d*+[A-Za-z])[A-Za-z\d+/=!@#$%^&*]{7,}+)(?![\w-])""",
)
# People choose plain words for passwords. These are the words in which a sentence says something about one instead.
_ABOUT_IT = r"""(?i:\w*(?:ed|ing|ble|ory|ary|ect|id|ous|ent|ure|ive|ly|al|ful|less|er)
    |a|an|the|it|this|that|is|are|was|has|have|be|not|no|too|must|should|can|cannot|will|does|in|on|of|for|to|and|or
    |bad|wrong|weak|strong|short|long|old|new|stale|blank|empty|null|none|(?:un|re)?set|ok|okay|fine|good|right|same
    |(?:un)?known|given|hidden|shown|kept|secret|(?:un)?safe|due|gone|here|there|below|above|mismatch|error|case)\b"""
_PLAIN_WORD = rf"(?!{_ABOUT_IT})[A-Za-z]{{4,40}}+"
_SPELLED_OUT = patterns(
    rf"""[ ]is:?[ ](?:(?=["']){VALUE}|(?P<word>{_PLAIN_WORD})(?=[.,;]?$|[.,;][ ]))""",
    rf""":[ ](?P<word>{_PLAIN_WORD})(?=[ ](?:is|was)[ ](?:refused|rejected|incorrect|invalid|wrong))""",
)
# A line that is one setting, whose unquoted value has spaces in it.
_OPENS_SETTING = re.compile(r"(?:^|\b(?:INFO|WARNING|ERROR) -)[ \t-]*+(?:export )?$")
_FUNCTION_WORD = r"(?i:a|an|the|is|are|was|has|be|not|no|must|for|to|of|required|missing|failed|expired|invalid)\b"
_PHRASE_WORD = rf"(?!{_FUNCTION_WORD})\w[\w!@\#%^&*+]*+"
_PHRASE = patterns(rf"""[ ]?[:=][ ]?(?P<secret>{_PHRASE_WORD}(?:[ ]{_PHRASE_WORD}){{1,7}}+)$""")


def after_names(text: str, *, in_prose: bool) -> Iterator[Span]:
    """Without `in_prose`, a name and a colon are taken to begin a sentence, unless the value is quoted."""
    syntaxes = _ASSIGNED + _IN_PROSE if in_prose else _ASSIGNED
    position = 0
    while name := NAME.search(text, position):
        position = name.end()
        if not _names_a_secret(name):
            continue
        if in_prose and is_password_name(name[0]) and (words := _password_in_words(name)):
            position = words[1]
            yield words
            continue
        call = _CALLS.match(text, position)
        if not call and (value := _value_after(name, syntaxes)):
            start, position = value
            if _is_secret(name, text[start:position]):
                yield value
        if expression := call or _COMBINES.match(text, name.end()):
            for start, end in secret_literals(text, expression.end(), is_any_key=is_any_key(name[0])):
                if not NAME.search(text, position, start):  # else that name's value is still to be judged
                    position = max(position, end)
                yield start, end


def _password_in_words(name: re.Match[str]) -> Span | None:
    """As in "the password is swordfish", or in a setting such as "password: correct horse battery"."""
    is_setting = _OPENS_SETTING.search(line_before(name.string, name.start(), 120))
    value = _value_in(name, _SPELLED_OUT + _PHRASE if is_setting else _SPELLED_OUT)
    return value if value and not is_stand_in(name.string[slice(*value)]) else None


def _value_after(name: re.Match[str], syntaxes: list[re.Pattern[str]]) -> Span | None:
    return _value_in(name, syntaxes + _particular_syntaxes(name))


def _value_in(name: re.Match[str], syntaxes: list[re.Pattern[str]]) -> Span | None:
    for syntax in syntaxes:
        if (value := syntax.match(name.string, name.end())) and value.lastgroup:
            return value.span(value.lastgroup)
    return None


def _names_a_secret(name: re.Match[str]) -> bool:
    text = name.string
    is_host = text.endswith(("//", "@"), 0, name.start()) and text.startswith(":", name.end())
    if is_host or _DBT_TOTALS.match(text, name.start()):
        return False
    is_two_words = name[0].lower() == "key" and _BEFORE_KEY.search(line_before(text, name.start(), 9))
    return bool(is_two_words) or is_secret_name(name[0])


def _is_secret(name: re.Match[str], written: str) -> bool:
    if is_stand_in(written):
        return False
    value = unquoted(written)
    if name[0].lower().endswith("auth") and _WAY_TO_LOG_IN.fullmatch(value):
        return False
    if is_any_key(name[0]):
        return not looks_like_name(value)
    is_noun = name[0].isalpha() and name.string.startswith((":", " "), name.end())
    return not (is_noun and _is_named_by_error(line_before(name.string, name.start(), 60), name[0], value))


def _is_named_by_error(before: str, noun: str, value: str) -> bool:
    """Whether `value` is what an error is about, as in "Missing secret: prod/db" and "Unexpected token: SELECT"."""
    if noun.lower() == "token" and _PARSING.search(before):
        return len(value) <= _LONGEST_QUERY_TOKEN and "=" not in value[1:-1] and not looks_random(value)
    if not looks_like_name(value) or value.isdigit():
        return False
    if _VARIABLE.fullmatch(value) and is_secret_name(value) and _IN_SENTENCE.search(before):
        return True
    if is_password_name(noun):  # people choose words for these
        return False
    # A secret that was refused may well be quoted, so there only the look of a reason's code will do.
    return bool(_ABSENT.search(before) or (_REFUSED.search(before) and _REASON_CODE.fullmatch(value)))


def _particular_syntaxes(name: re.Match[str]) -> list[re.Pattern[str]]:
    if name[0].startswith("-"):
        return _AFTER_OPTION
    before = name.string[max(name.start() - 60, 0) : name.start()]
    if _GETTER.search(before):
        return _DEFAULT + _FALLBACK
    if _LOOK_UP.search(before):
        return _DEFAULT
    # As in SQL, and unlike "Unexpected token ')'".
    is_listed = before.endswith((", ", "("))
    return _AFTER_KEYWORD if name[0].isupper() or "_" in name[0] or is_listed or name[0].lower() == "password" else []
