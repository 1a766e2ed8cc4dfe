"""The keys of the settings, and how the value of each is checked."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from opskit.config.alerts import FILTER_KEYS, Route, mute_of
from opskit.history.gap_rules import GapRule
from opskit.history.slas import Sla
from opskit.history.times import ONE_DAY, format_length, parse_length, parse_zone
from opskit.notify import oauth
from opskit.notify.channels import VARIABLES
from opskit.notify.mail import parse_addresses
from opskit.support.errors import InputError, nearest_or_all
from opskit.support.text import count

DEFAULT_NAME = "default"  # of the plain `source`, beside named Airflows
RULES = ("sla", "gap", "route", "mute")
# What a named Airflow takes from its own table and variables alone, so that no login goes to another's host.
OWN_KEYS = ("source", "airflow_url", "auth", "commands")
LOGIN = ("username", "password", "token")
INHERITED_KEYS = ("store", "timeout")
_LEAST_HISTORY = 30 * ONE_DAY  # twice the 15 days from which a check learns what is usual


def variable_of(key: str, airflow: str | None) -> str:
    suffix = "" if airflow in (None, DEFAULT_NAME) else f"_{airflow}"
    return f"OPSKIT_{key}{suffix}".upper().replace("-", "_")


def _text(value: object) -> str:
    if not isinstance(value, str):
        raise InputError("it must be text in quotes.")
    return value.strip()


def _location(value: object) -> str:
    try:
        Path(text := _text(value)).expanduser()
    except RuntimeError:
        raise InputError("its ~ names no home folder. For your own, begin with ~/.") from None
    return text


def _web_address(value: object) -> str:
    if not re.fullmatch(r"https?://(\[[\da-f:.]+\]|[^\s@?#/:\[\]]+)(:\d+)?(/[^\s@?#]*)?", url := _text(value), re.I):
        raise InputError(
            "it must be the address of Airflow's home page, with no login, such as https://airflow.example.com."
        )
    return url.rstrip("/").removesuffix("/home")


def _auth(value: object) -> str:
    if _text(value).lower() != "google":
        raise InputError('the only choice is "google". Leave it out for a password, a token or MWAA.')
    return "google"


def _commands(value: object) -> str:
    if _text(value).lower() != "api":
        raise InputError('the only choice is "api". Leave it out to get `airflow` command lines where they are exact.')
    return "api"


def _addresses(value: object) -> tuple[str, ...]:
    return parse_addresses(value if isinstance(value, list) else _text(value))


def _one_address(value: object) -> str:
    if len(addresses := _addresses(value)) != 1:
        raise InputError("it must be one email address.")
    return addresses[0]


def _rule(table: object, name: str, keys: Collection[str], needed: str | None = None) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise InputError(f"write each under its own [[{name}]] heading.")
    refuse_unknown_keys(table, [*keys, "airflow"])
    if needed and needed not in table:
        raise InputError(f"each [[{name}]] needs `{needed}`.")
    return table


def _sla(table: object) -> Sla:
    rule = _rule(table, "sla", [key.name for key in fields(Sla)])
    if rule.keys().isdisjoint(["dag", "tag", "owner"]):
        raise InputError('each [[sla]] needs `dag`, `tag` or `owner`. For every DAG, write dag = "*".')
    return Sla(**{"dag": "*", **rule})


def rule_parsers(zone: str) -> dict[str, Callable[[Any], object]]:
    return {
        "sla": _sla,
        "gap": lambda table: GapRule(**_rule(table, "gap", [key.name for key in fields(GapRule)], "dag")),
        "route": lambda table: Route.of(_rule(table, "route", [*FILTER_KEYS, "to", *VARIABLES])),
        "mute": lambda table: mute_of(_rule(table, "mute", [*FILTER_KEYS, "until", "by", "reason"], "until"), zone),
    }


def _seconds(value: Any) -> float:
    return float(parse_length(value).total_seconds())


def _keep(value: Any, least: pd.Timedelta = ONE_DAY) -> float:
    """Someone who types "3m" for three months must not lose everything."""
    if (length := parse_length(value)) < least:
        problem = f"{value!r} is {format_length(length)}, and the least is {count(least.days, 'day')}."
        raise InputError(f'{problem} Give days, as in "90 days".')
    return float(length.total_seconds())


def _whole_number(value: object) -> int:
    if not str(value).strip().isdecimal():
        raise InputError("it must be a whole number, 0 or more.")
    return int(str(value))


PARSERS: dict[str, Callable[[Any], object]] = {
    "source": _location,
    "store": _location,
    "airflow_url": _web_address,
    "auth": _auth,
    "commands": _commands,
    "timezone": parse_zone,
    "ca_bundle": _location,
    "timeout": _seconds,
    "remind_every": _seconds,
    "reminders": _whole_number,
    "keep": _keep,
    "keep_history": lambda value: _keep(value, _LEAST_HISTORY),
    "recipients": _addresses,
    "sender": _one_address,
}
ENVIRONMENT_ONLY: dict[str, Callable[[Any], object]] = {
    "username": _text,
    "password": lambda value: value.rstrip("\r\n"),
    "token": lambda value: value.strip().removeprefix("Bearer "),
    "smtp_url": _text,
    "heartbeat_url": _text,
    "check_heartbeat_url": _text,
}


def refuse_unknown_keys(table: Mapping[str, object], known: Collection[str], airflow: str | None = None) -> None:
    for key in table:
        if key in known:
            continue
        if key in ENVIRONMENT_ONLY or f"OPSKIT_{key.upper()}" in (*VARIABLES.values(), *oauth.NEEDED):
            variable = variable_of(key, airflow if key in LOGIN else None)
            raise InputError(f"{key} does not belong in a file. Set {variable} in the environment.")
        if airflow and key in RULES:
            raise InputError(f'write each under [[{key}]], with airflow = "{airflow}".')
        if key in PARSERS or key in RULES:
            raise InputError(f"{key} does not belong under a [[heading]]. Move it above the first one.")
        raise InputError(f"unknown key {key!r}.{nearest_or_all(key, known)}")
