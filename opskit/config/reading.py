"""From opskit.toml and the environment to Settings."""

from __future__ import annotations

import os
import re
import tomllib
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import partial
from itertools import combinations
from pathlib import Path
from typing import Any

from opskit.config.keys import (
    DEFAULT_NAME,
    ENVIRONMENT_ONLY,
    INHERITED_KEYS,
    LOGIN,
    OWN_KEYS,
    PARSERS,
    RULES,
    refuse_unknown_keys,
    rule_parsers,
    variable_of,
)
from opskit.config.settings import Settings
from opskit.history.coverage import DEMO
from opskit.history.silences import parse_alternatives
from opskit.support.errors import InputError, nearest_or_all
from opskit.support.masking import holds_secret

FILE_NAME = "opskit.toml"
# `opskit lab` sets this for its notebooks, which then open on the demo until a source is set.
LAB_SOURCE = "OPSKIT_SOURCE_IN_LAB"
_PATHS = ("ca_bundle", "store", "source")
_TOML_HINTS = (
    ("Unescaped|hex value", "Put a path with backslashes in 'single quotes'."),
    ("Cannot (declare|overwrite)", "Give each key once, and each rule its own heading in [[double brackets]]."),
    ("", 'Text needs straight quotes, as in finish_by = "6:00"; true and false are in lower case.'),
)


def read_settings(*, skip_bad_rules: bool = False, copy_of_file: Path | None = None) -> Settings:
    """The settings now in force: the environment over opskit.toml over the defaults.

    With `skip_bad_rules`, an SLA, gap rule, route or mute with a mistake is left out and noted in `mistakes`.
    A `copy_of_file` is read as if it stood in the place of opskit.toml.
    """
    file = find_file()
    table = _read_file(copy_of_file or file) if file else {}
    rules = {name: table.pop(name, []) for name in RULES}
    tables = _airflow_tables(table.pop("airflow", {}), file)
    values = _parse_table(table, [*PARSERS, *RULES, "airflow"], file, str(file)) if file else {}
    values |= _from_environment([*PARSERS, *ENVIRONMENT_ONLY], None)
    if not tables:
        values.setdefault("source", os.environ.get(LAB_SOURCE))
    names = [DEFAULT_NAME, *tables] if values.get("source") else list(tables)
    by_airflow: dict[str, dict[str, Any]] = {name: dict.fromkeys(RULES, ()) for name in (DEFAULT_NAME, *tables)}
    mistakes = []
    for kind, parse in rule_parsers(values.get("timezone", Settings.timezone)).items():
        for written in rules[kind] if isinstance(rules[kind], list) else [rules[kind]]:
            try:
                chosen = _parsed(partial(_airflows_of_rule, names), written, f"{kind} in {file}")
                rule = _parsed(parse, written, f"{kind} in {file}")
            except InputError as error:
                if not skip_bad_rules:
                    raise
                mistakes.append(f"{error} That [[{kind}]] was left out.")
                continue
            for name in chosen or by_airflow:
                by_airflow[name][kind] += (rule,)
    plain = Settings(file=file, mistakes=tuple(mistakes), **values, **by_airflow[DEFAULT_NAME])
    named = tuple(replace(_named(plain, name, tables[name]), **by_airflow[name]) for name in tables)
    settings = replace(plain, named=named)
    _refuse_what_cannot_be_shared(settings)
    return settings


def _from_environment(keys: Iterable[str], airflow: str | None) -> dict[str, Any]:
    parsers = PARSERS | ENVIRONMENT_ONLY
    variables = {key: variable_of(key, airflow) for key in keys}
    return {
        key: _parsed(parsers[key], os.environ[variable], variable)
        for key, variable in variables.items()
        if os.environ.get(variable, "").strip()
    }


def _airflow_tables(tables: object, file: Path | None) -> dict[str, dict[str, Any]]:
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{file}: give each Airflow a heading with its name, such as [airflow.legacy].")
    taken = {variable_of("source", name) for name in (DEFAULT_NAME, DEMO, "in_lab")} | {"OPSKIT_SOURCE_DEFAULT"}
    for name in tables:
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
            raise InputError(f"{file}: an Airflow's name is up to 40 letters, digits, _ and -, unlike {name!r}.")
        if variable_of("source", name) in taken:
            raise InputError(
                f"{file}: the name {name!r} is taken by another Airflow, or by opskit itself. Choose another."
            )
        taken.add(variable_of("source", name))
    return tables


def _named(plain: Settings, name: str, table: dict[str, Any]) -> Settings:
    where = f"[airflow.{name}] in {plain.file}"
    keys = (*OWN_KEYS, *INHERITED_KEYS)
    values: dict[str, Any] = dict.fromkeys((*OWN_KEYS, *LOGIN))
    values |= _parse_table(table, keys, Path(str(plain.file)), where, name)
    values |= _from_environment((*keys, *LOGIN), name)
    return replace(plain, name=name, **values)


def _airflows_of_rule(names: list[str], rule: object) -> tuple[str, ...]:
    """The Airflows that a rule names, if any. Its `airflow` key is taken out of it."""
    if not isinstance(rule, dict) or "airflow" not in rule:
        return ()
    known = {name.lower(): name for name in names}
    wanted = parse_alternatives("airflow", rule.pop("airflow"))
    for name in (name for name in wanted if name.lower() not in known):
        raise InputError(f"there is no [airflow.{name}].{nearest_or_all(name, names) if names else ''}")
    return tuple(dict.fromkeys(known[name.lower()] for name in wanted))


def _refuse_what_cannot_be_shared(settings: Settings) -> None:
    for first, second in combinations(settings.airflows(), 2):
        if first.store != settings.store and str(first.store).rstrip("/") == str(second.store).rstrip("/"):
            raise InputError(
                f"The Airflows {first.name} and {second.name} have the same store. Give each its own, or set `store` "
                f"once above the first heading of {settings.file}, which gives each a part of it."
            )
        if (
            first.source
            and first.source.lower() != DEMO
            and first.source.rstrip("/") == (second.source or "").rstrip("/")
        ):
            raise InputError(
                f"The Airflows {first.name} and {second.name} have the same source, so every alert would come twice. "
                f"Remove one of them from {settings.file}, or unset {first.variable('source')}."
            )


def find_file() -> Path | None:
    if named := os.environ.get("OPSKIT_CONFIG", "").strip():
        return Path(named).expanduser().resolve()
    candidates = (folder / FILE_NAME for folder in (Path.cwd(), *Path.cwd().parents))
    return next((file for file in candidates if file.is_file()), None)


def _read_file(file: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig").replace("\N{NO-BREAK SPACE}", " "))
    except OSError as error:
        raise InputError(f"Cannot read the settings file {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise InputError(f"{file} is not UTF-8 text. Save it again as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        hint = next(hint for words, hint in _TOML_HINTS if re.search(words, str(error)))
        raise InputError(f"{file} is not valid TOML: {error}. {hint}") from None


def _parse_table(
    table: dict[str, Any], known: Collection[str], file: Path, where: str, airflow: str | None = None
) -> dict[str, Any]:
    _parsed(lambda keys: refuse_unknown_keys(keys, known, airflow), table, where)
    values = {key: _parsed(PARSERS[key], value, f"{key} in {where}") for key, value in table.items()}
    for key, value in values.items():
        if isinstance(value, str) and holds_secret(value):
            raise InputError(f"{key} in {where} holds a secret. Move it to {variable_of(key, airflow)}.")
        if key in _PATHS and _is_path(value):
            values[key] = str(file.parent / Path(value).expanduser())
    return values


def _is_path(value: str) -> bool:
    return bool(value) and "://" not in value and value.lower() != DEMO


def _parsed(parse: Callable[[Any], object], value: object, where: str) -> Any:
    try:
        return parse(value)
    except InputError as error:
        raise InputError(f"{where}: {error}") from None
