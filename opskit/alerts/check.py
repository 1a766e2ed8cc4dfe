"""One check: read, decide, send, remember. Whatever goes wrong in one part is reported, and the rest goes on."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from threading import Lock, Timer

import pandas as pd

from opskit.alerts.acknowledge import forget_ended
from opskit.alerts.decide import Decider
from opskit.alerts.deliver import deliver
from opskit.alerts.former_store import take_over_from_former_store
from opskit.alerts.mistakes import unknown_kinds, unmatched_routes
from opskit.alerts.refresh import forget_expired, refresh
from opskit.alerts.routing import Routing
from opskit.alerts.state import AlertState
from opskit.alerts.state_store import AlertStateStore
from opskit.analysis.situation import Situation
from opskit.config import Settings
from opskit.config.keys import DEFAULT_NAME
from opskit.history import BlindSpot, History
from opskit.history.coverage import DEMO
from opskit.history.silences import Ack
from opskit.history.times import now
from opskit.loading.airflows import with_default_store
from opskit.loading.load import load_for_watching
from opskit.loading.silences import silences_for
from opskit.notify.alertmanager import Alertmanager
from opskit.notify.channels import kind_of
from opskit.notify.message import Message
from opskit.sources.address import identify
from opskit.store import Store
from opskit.store.acks import read_acks, start_again_if_lost
from opskit.store.logs import StoredLogs
from opskit.support.errors import InputError, OpskitError, SourceError, StoreError
from opskit.support.problems import contained, describe
from opskit.support.text import some
from opskit.wording.airflows import too_slow

NOBODY = "(no channel is set)"
_CANNOT_REMEMBER = "opskit cannot remember what it has sent, so alerts may repeat until its store can be written."
_KEPT_LOCALLY = "Until the store can be written, only this machine remembers what was sent."
_FORGOT = "opskit's alert memory was damaged and has been set aside. Resolve by hand any page whose trouble is over."
_LOST_ACKS = "The acknowledgements were damaged or deleted, and are lost. Acknowledge again what is in hand."
_KEPT_FOR_A_REMOVED_CHANNEL = pd.Timedelta(days=7)


@dataclass(frozen=True)
class Sent:
    at: pd.Timestamp
    channel: str
    message: Message


@dataclass(frozen=True)
class Checked:
    """How one check of one Airflow went. There is no `situation` if it could not be read."""

    airflow: str
    at: pd.Timestamp
    situation: Situation | None
    sent: list[Sent]
    problems: list[str]
    undelivered: int = 0

    @property
    def has_watched(self) -> bool:
        """Whether it read Airflow and delivered what was due."""
        return self.situation is not None and not self.undelivered


def routing_for(settings: Settings, to: Sequence[str], *, sends: bool) -> Routing:
    routing = Routing(settings, to)
    if routing.names:
        return routing
    if not sends:
        return Routing(settings, [NOBODY])
    advice = "No channel is set. Pass --to, set OPSKIT_SLACK_WEBHOOK, or add recipients or a [[route]] to opskit.toml."
    raise InputError(" ".join([*settings.mistakes, advice]))


def refuse_unasked_demo(settings: Settings) -> None:
    """A file that names the demo takes over whenever OPSKIT_SOURCE goes missing, and must not feed real channels."""
    is_plain_demo = settings.name in (None, DEFAULT_NAME) and (settings.source or "").lower() == DEMO
    if is_plain_demo and not os.environ.get("OPSKIT_SOURCE", "").strip():
        raise InputError(
            "OPSKIT_SOURCE is not set, which leaves the demo as the source, so no real Airflow is being watched. "
            "Set it to your Airflow's URL, or to \"demo\" to send the demo's alerts."
        )


def check(
    settings: Settings,
    to: Sequence[str] = (),
    *,
    dry_run: bool = False,
    read: Callable[[], History] | None = None,
    state_store: AlertStateStore | None = None,
) -> Checked:
    """Checks one Airflow.

    Checks that share a `state_store` remember what they have sent even while no disk can be written.
    """
    one = _Check(settings, to, dry_run, state_store or AlertStateStore())
    return one.run(read or one.load)


def without_the_store(settings: Settings, blind_spots: Sequence[BlindSpot] = ()) -> History:
    h = load_for_watching(settings=replace(settings, store=None), progress=False)
    return h.relabelled(
        coverage=replace(h.coverage, blind_spots=(*h.coverage.blind_spots, *blind_spots)),
        silences=silences_for(identify(None, settings), settings),
        logs=replace(h.logs, cache=StoredLogs(Store(str(settings.store)).location)),
    )


class _Check:
    def __init__(self, settings: Settings, to: Sequence[str], dry_run: bool, state_store: AlertStateStore) -> None:
        self._dry_run = dry_run
        self._takes_any_source = dry_run or bool(to)
        if not settings.store and not settings.name:  # else a missing source is itself alerted
            self._refuse_unasked_demo(settings)
        self._settings = with_default_store(settings)
        self._as_configured = settings
        self._state_store = state_store
        self._state = AlertState()
        self._using_state = Lock()
        self._routing = routing_for(settings, to, sends=not dry_run)
        if not dry_run:
            self._routing.open_all()
        self.sent: list[Sent] = []
        self.problems = [*settings.mistakes, *unknown_kinds(settings), *self._routing.problems]
        self.problems += [f"{name}: {reason}" for name, reason in self._routing.unusable.items()]

    def run(self, read: Callable[[], History]) -> Checked:
        state_store = self._state_store
        with state_store.holding(str(self._settings.store), writes=not self._dry_run) as self._state:
            if not self._dry_run and not state_store.problem:
                self._repair()
            situation = self._decide(read)
            self._deliver()
        if situation and not self._dry_run:
            with contained(self.problems, "Acknowledgements"), suppress(StoreError):  # the next check tries again
                forget_ended(situation)
        if state_store.was_lost:
            self.problems.append(_FORGOT)
        if state_store.problem:
            self.problems.append(f"{state_store.problem} {_KEPT_LOCALLY if state_store.is_saved else _CANNOT_REMEMBER}")
        undelivered = sum(entry.channel in self._routing.names for entry in self._state.outbox)
        name = self._settings.name or DEFAULT_NAME
        return Checked(name, now(), situation, self.sent, list(dict.fromkeys(self.problems)), undelivered)

    def load(self) -> History:
        """Reads through the store, or else directly."""
        settings = self._settings
        self._refuse_unasked_demo(settings)
        try:
            return load_for_watching(settings=settings, progress=False)
        except Exception as error:
            may_be_the_store = isinstance(error, StoreError) or not isinstance(error, OpskitError)
            if not (may_be_the_store and identify(None, settings).is_live):
                raise
            problem = describe(error)
        with self._using_state:
            self._save()
        # News of the store itself would repeat at every check that cannot remember having told it.
        h = without_the_store(settings, [BlindSpot("kept_history", problem)] if self._state_store.is_saved else [])
        self.problems.append(f"{problem} Airflow was read directly.")
        return h

    def _repair(self) -> None:
        with contained(self.problems, "The store of the former address"):
            take_over_from_former_store(self._as_configured, self._state, self._save)
        had_some = any(thread.is_acknowledged for thread in self._state.open_threads)
        with contained(self.problems, "Acknowledgements"):
            if start_again_if_lost(str(self._settings.store), had_some=had_some):
                self.problems.append(_LOST_ACKS)

    def _refuse_unasked_demo(self, settings: Settings) -> None:
        if not self._takes_any_source:
            refuse_unasked_demo(settings)

    def _decide(self, read: Callable[[], History]) -> Situation | None:
        decider = Decider(self._state, self._routing, self._settings)
        situation = None
        try:
            situation = decider.decide_messages(self._read_in_time(read, decider))
        except Exception as error:
            decider.on_unreachable(describe(error), now(), self._stored_acks())
            # That Airflow is down is an incident. Anything else is also a fault of this check.
            if isinstance(error, StoreError) or not isinstance(error, SourceError):
                self.problems.append(describe(error))
        self.problems += decider.problems
        if decider.unrouted:
            self.problems.append(
                f"No working route or default channel takes {some(decider.unrouted)}, so every channel gets it."
            )
        if situation:
            # One that other Airflows have too is judged by the DAGs of them all.
            shared = [route for other in self._settings.others for route in other.route]
            own = [route for route in self._routing.routes if route not in shared]
            with contained(self.problems, "Routes"):
                self.problems += unmatched_routes(own, situation.history)
        return situation

    def _read_in_time(self, read: Callable[[], History], decider: Decider) -> History:
        """Reads on however long it takes, but alerts meanwhile. A first check has the whole past to read."""
        if self._state.checked is None:
            return read()

        def alert() -> None:
            with self._using_state, contained(self.problems, "The alert on a slow Airflow"):
                decider.on_unreachable(too_slow(self._settings.longest_read), now(), self._stored_acks())
                self._deliver()

        timer = Timer(self._settings.longest_read, alert)
        timer.daemon = True
        timer.start()
        try:
            return read()
        finally:
            timer.cancel()
            timer.join()

    def _stored_acks(self) -> Sequence[Ack]:
        with suppress(Exception):  # acknowledgements that cannot be read silence nothing
            return read_acks(str(self._settings.store))
        return ()

    def _deliver(self) -> None:
        """The outbox is saved before anything is sent, so a crash can repeat a message but not lose one."""
        state = self._state
        in_use = [
            *(entry.channel for entry in state.outbox),
            *(thread.channel for thread in state.threads),
            *(page.channel for page in state.resolved_pages),
        ]
        channels = list(dict.fromkeys([*self._routing.names, *filter(self._routing.is_own_pager, in_use)]))
        oldest = (now() - _KEPT_FOR_A_REMOVED_CHANNEL).timestamp()
        state.outbox = [entry for entry in state.outbox if entry.channel in channels or entry.written > oldest]
        if self._dry_run:
            self.problems += deliver(state, channels, self._send)
            return
        has_work = bool(state.outbox or state.resolved_pages)
        self._save()
        self.problems += deliver(state, channels, self._send, self._state_store.save_receipt)
        present = state.checked or now().timestamp()
        for name in (name for name in channels if kind_of(name) == "alertmanager"):
            with contained(self.problems, name):
                if isinstance(channel := self._routing.open(name), Alertmanager):
                    refresh(state, name, channel, present)
        forget_expired(state, present)
        if has_work:
            self._save()

    def _send(self, channel: str, message: Message) -> None:
        if self._state_store.was_lost:
            message = message.with_note(_FORGOT)
        elif not self._state_store.is_saved:
            message = message.with_note(_CANNOT_REMEMBER)
        if not self._dry_run:
            self._routing.open(channel)(message)
        self.sent.append(Sent(now(), channel, message))

    def _save(self) -> None:
        if not self._dry_run:
            self._state_store.save(self._state)
