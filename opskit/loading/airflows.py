"""The Airflows that the settings name, each with settings and a part of the store of its own."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

import pandas as pd

from opskit.config import Settings
from opskit.config.keys import DEFAULT_NAME
from opskit.history import History
from opskit.history.coverage import DEMO
from opskit.history.frames import read_rows
from opskit.history.gap_rules import GapRule
from opskit.history.schema import Dag
from opskit.history.silences import AlertTarget, Filter, split_owners
from opskit.history.slas import Sla
from opskit.loading.silences import default_store, state_folder
from opskit.sources.address import Address, identify
from opskit.store import Store
from opskit.store.delta import DeltaStore
from opskit.support.errors import InputError, OpskitError, SourceError, nearest_or_all
from opskit.support.files import write_whole
from opskit.support.text import digest_of, some

_DEFAULT_PORTS = {"http": 80, "https": 443}


def airflows(settings: Settings, name: str | None = None) -> list[Settings]:
    """The settings of each Airflow, or only of the one with that name."""
    every = _with_their_stores(settings)
    if name is None:
        return every
    if chosen := [one for one in every if (one.name or "").lower() == name.strip().lower()]:
        return chosen
    if not settings.named:
        raise InputError(f"There is no Airflow named {name!r}: the settings have no [airflow.NAME] table.")
    raise InputError(f"There is no Airflow named {name!r}.{nearest_or_all(name, [str(one.name) for one in every])}")


def one_airflow(settings: Settings, name: str | None) -> Settings:
    """For a command that is about one DAG, which several Airflows may have."""
    first, *others = airflows(settings, name)
    if others:
        names = ", ".join(str(one.name) for one in (first, *others))
        raise InputError(f"Say which Airflow this is about, with --airflow and one of {names}.")
    return first


def airflow_meant_by(source: object, settings: Settings) -> Settings | None:
    """The named Airflow that has this name or address. With no `source`, it is the first."""
    text = str(source or "").strip().rstrip("/")
    for one in airflows(settings) if settings.named else ():
        is_its_address = "://" in text and text == (one.source or "").rstrip("/")
        if not text or is_its_address or text.lower() == str(one.name).lower():
            return one
    return None


@contextmanager
def naming_its_variables(settings: Settings) -> Iterator[None]:
    """An error that tells of OPSKIT_PASSWORD or the like names this Airflow's own variable."""
    try:
        yield
    except OpskitError as error:
        error.args = (settings.with_its_variables(str(error)),)
        raise


def _with_their_stores(settings: Settings) -> list[Settings]:
    """Each has a folder in the store by its name, unless its history is at the top or under a name that it once had."""
    every = settings.airflows()
    sharing = [one for one in every if one.store and one.store == settings.store]
    if not settings.named or not sharing:
        return every
    top = str(settings.store)
    parts = {one.name: _part_of(one) for one in sharing}
    folders = [f"{top.rstrip('/')}/airflows/{name}" for name in _noted("folders", top, _folder_names).split()]
    for folder in (folder for folder in folders if folder not in parts.values()):
        if renamed := _whose(folder, [one for one in sharing if parts[one.name] not in folders]):
            parts[renamed.name] = folder
    new = [one for one in sharing if parts[one.name] == _part_of(one)]
    if first_owner := _whose(top, sharing) or _heir(top, new):
        parts[first_owner.name] = top
    return [replace(one, store=parts.get(one.name, one.store)) for one in every]


def _part_of(airflow: Settings) -> str:
    return f"{str(airflow.store).rstrip('/')}/airflows/{str(airflow.name).lower()}"


def _whose(store: str, candidates: Sequence[Settings]) -> Settings | None:
    """The Airflow whose history it holds. Several may be served under one address."""
    recorded = _recorded_address(store) if candidates else ""
    fitting = (one for one in candidates if recorded and _is_under(one.source or "", recorded))
    return min(fitting, key=lambda one: len(_parts(one.source or "")), default=None)


def _heir(top: str, candidates: Sequence[Settings]) -> Settings | None:
    """Who gets the top of a store that has nobody's address: the plain source, or else the first that is new.

    The address may have changed, which that one's sync asks about.
    """
    for one in candidates:
        may_have_moved = (one.source or DEMO).lower() != DEMO and _recorded_address(top)
        if (one.name == DEFAULT_NAME or may_have_moved) and not _recorded_address(_part_of(one)):
            return one
    return None


def _folder_names(store: str) -> str:
    delta_store = DeltaStore(store, {})
    with delta_store.explained("read"):
        if delta_store.folder:
            return " ".join(sorted(path.name for path in (delta_store.folder / "airflows").iterdir()))
        return " ".join(sorted(delta_store.storage.folders("airflows")))


def _recorded_address(store: str) -> str:
    def read(store: str) -> str:
        source = Store(store).source()
        return source.mwaa_address or source.name

    return _noted("source", store, read)


def _noted(what: str, store: str, read: Callable[[str], str]) -> str:
    """A note on this machine stands in for a store that cannot be read, so that its open pages are not forgotten."""
    note = state_folder() / f"{what}-{digest_of(store)[:12]}"
    with suppress(SourceError):
        text = read(store)
        with suppress(OSError, InputError):
            write_whole(note, text.encode())
        return text
    with suppress(OSError):
        return note.read_text(encoding="utf-8")
    return ""


def _is_under(source: str, recorded: str) -> bool:
    beginning = _parts(recorded)
    return _parts(source)[: len(beginning)] == beginning


def _parts(address: str) -> list[object]:
    """The host, the port and each step of the path, whatever the login or the driver."""
    if "://" not in address or address.lower().startswith("sqlite"):
        return [Path(address.partition(":///")[2] or address).expanduser().resolve()]
    url = urlsplit(f"{address.partition('://')[0]}://{address.partition('://')[2].rpartition('@')[2]}")
    try:
        port = url.port or _DEFAULT_PORTS.get(url.scheme)
    except ValueError:
        return []
    return [url.hostname, port, *filter(None, url.path.split("/"))]


def with_default_store(settings: Settings) -> Settings:
    """A file that has vanished keeps its store. A named Airflow always has one, to remember that it was missing."""
    if settings.store:
        return settings
    try:
        return replace(settings, store=default_store(identify(None, settings), settings))
    except InputError:
        store = default_store(Address("sqlite_file", str(Path(settings.source or "").expanduser())), settings)
        if settings.source and Path(store).exists():
            return replace(settings, store=store)
        if not settings.name:
            raise
        return replace(settings, store=str(state_folder() / digest_of(settings.file, settings.name)[:12]))


def own_rules(settings: Settings, dags: pd.DataFrame) -> Settings:
    """Without the SLAs and gap rules that fit none of these DAGs and may be meant for another Airflow."""
    shared = {rule for other in settings.others for rule in (*other.sla, *other.gap)}
    targets = _targets(dags) if shared else []
    return replace(
        settings,
        sla=tuple(rule for rule in settings.sla if rule not in shared or _fits(rule, targets)),
        gap=tuple(rule for rule in settings.gap if rule not in shared or _fits(rule, targets)),
    )


def rules_that_fit_no_airflow(every: Sequence[Settings], histories: Sequence[History]) -> list[str]:
    """A sentence for each rule that `own_rules` left out everywhere. There is none unless all DAGs were read."""
    is_partial = any(h.coverage.dags or h.coverage.is_blind("dags", "") for h in histories)
    if is_partial or len(histories) <= len(every[0].others):
        return []
    kept = {rule for h in histories for rule in (*h.slas, *h.gap_rules)}
    rules: list[Sla | GapRule] = [
        *(sla for one in every for sla in one.sla),
        *(gap for one in every for gap in one.gap),
    ]
    lost = dict.fromkeys(rule for rule in rules if rule not in kept)
    names = some([str(one.name) for one in every])
    return [
        f"The SLA for {rule.scope} matches no DAG in {names}."
        if isinstance(rule, Sla)
        else f"The gap rule for {rule.dag} matches no DAG in {names}."
        for rule in lost
    ]


def _targets(dags: pd.DataFrame) -> list[AlertTarget]:
    return [AlertTarget(d.dag_id, None, split_owners(d.owner), tuple(d.tags or ())) for d in read_rows(dags, Dag)]


def _fits(rule: Sla | GapRule, targets: Sequence[AlertTarget]) -> bool:
    return any(map((rule.filter if isinstance(rule, Sla) else Filter(dags=(rule.dag,))).chooses, targets))
