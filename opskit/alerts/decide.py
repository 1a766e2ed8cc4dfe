"""From what is wrong now, and what was said before, to the messages that are due.

Each open alert is matched with its threads, and each thread then goes through the table in `transitions`.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from opskit.alerts.alert import Alert, event_alerts, incident_alerts, unreachable
from opskit.alerts.case import Case, Poll
from opskit.alerts.matching import Matcher, ThreadIndex
from opskit.alerts.outbox import enqueue
from opskit.alerts.routing import Routing
from opskit.alerts.state import OPEN_STATES, AlertState, State, Thread
from opskit.alerts.transitions import UNRESOLVED, transition_for
from opskit.analysis.evidence import Evidence
from opskit.analysis.situation import Situation
from opskit.answers.troubles import evidence_of_trouble, situation_of
from opskit.config import Settings
from opskit.history import History
from opskit.history.logs import Logs
from opskit.history.silences import Ack
from opskit.loading.silences import source_name
from opskit.notify.channels import is_pager
from opskit.support.groups import grouped
from opskit.support.problems import contained, describe
from opskit.support.text import key_in, of_airflow

# A retry or a success may reach Airflow's records a little after it happened.
_OVERLAP = pd.Timedelta(minutes=5)


class Decider:
    """Puts what is due in the state's outbox. A fault in one alert or thread goes to `problems`, and stops no other."""

    def __init__(self, state: AlertState, routing: Routing, settings: Settings) -> None:
        self._state = state
        self._routing = routing
        self._settings = settings
        self.problems: list[str] = []
        self.unrouted: list[str] = []  # the keys of the alerts that went to every channel for want of a route

    def decide_messages(self, h: History) -> Situation:
        """Moves every thread on by what the History shows, puts its messages in the outbox, and records the check."""
        state = self._state
        state.correct_future_times(h.as_of.timestamp())
        since = h.as_of
        if state.checked is not None:
            since = min(pd.Timestamp(state.checked, unit="s", tz="UTC").floor("us"), h.as_of)
        situation, alerts = self._analyse(h, since)
        events = self._events(situation, alerts, since)
        still_open = [alert for alert in alerts if not alert.event_id]
        poll = Poll(state, self._routing, self._settings, h.as_of, still_open, h.silences.acks, situation)
        self._move_threads(poll)
        for event in events:
            with contained(self.problems, event.key):
                self._tell_once(event, poll)
        oldest = (since - 2 * _OVERLAP).timestamp()
        state.sent_events = {event_id: at for event_id, at in state.sent_events.items() if at > oldest}
        state.checked_before = since.timestamp()
        state.checked = h.as_of.timestamp()
        return situation

    def on_unreachable(self, problem: str, moment: pd.Timestamp, acks: Sequence[Ack] = ()) -> None:
        self._state.correct_future_times(moment.timestamp())
        alert = unreachable(problem, self._settings.name)
        self._move_threads(Poll(self._state, self._routing, self._settings, moment, [alert], acks, None))

    def _analyse(self, h: History, since: pd.Timestamp) -> tuple[Situation, list[Alert]]:
        """If the analysis fails, it is tried without the logs: an alert with no cause is better than none."""
        try:
            situation = situation_of(evidence_of_trouble(h), since)
            return situation, incident_alerts(situation, self.problems)
        except Exception as error:
            problem = f"The logs were left out. {describe(error)}"
        situation = situation_of(Evidence(h.with_earlier_runs().relabelled(logs=Logs())), since)
        alerts = incident_alerts(situation, self.problems)
        self.problems.append(problem)
        return situation, alerts

    def _events(self, situation: Situation, alerts: list[Alert], since: pd.Timestamp) -> list[Alert]:
        """What began and ended between two checks: a missed deadline, and the retries and successes asked for."""
        threads = ThreadIndex(self._state.open_threads)
        misses = (alert for alert in alerts if alert.event_id and "sla_miss" in alert.kinds)
        events = [alert for alert in misses if alert.since and alert.since > since and not threads.sharing(alert)]
        if self._routing.wants_events and self._state.checked is not None:
            with contained(self.problems, "Retries and successes"):
                events += event_alerts(situation, since - _OVERLAP)
        return events

    def _tell_once(self, event: Alert, poll: Poll) -> None:
        if event.event_id not in self._state.sent_events:
            name = self._settings.name
            message = replace(
                event.message, source=source_name(self._settings), airflow=name, key=key_in(name, event.key)
            )
            for channel in poll.destination_of(event).channels:
                enqueue(self._state, channel, message, poll.moment)
        self._state.sent_events[str(event.event_id)] = poll.moment.timestamp()

    def _move_threads(self, poll: Poll) -> None:
        state = self._state
        name = self._settings.name
        for thread in (*state.threads, *state.cooldown):
            if thread.airflow != name:  # it is from when its Airflow had another name, or none
                thread.title = of_airflow(thread.title.replace(of_airflow("", thread.airflow), "", 1), name)
                thread.airflow = name
        matcher = Matcher(poll)
        for thread in state.threads:
            with contained(self.problems, thread.key):
                matcher.adopt_gaps(thread)
        for alert in poll.alerts:
            with contained(self.problems, alert.key):
                matcher.match(alert)
                if poll.destination_of(alert).is_last_resort:
                    self.unrouted.append(alert.key)
        current = list(dict.fromkeys([*state.threads, *poll.starts]))
        poll.threads_by_title = grouped(((thread.channel, thread.title_key), thread) for thread in current)
        # What is new is told first, most urgent first.
        for thread in dict.fromkeys([*poll.starts, *state.threads, *state.cooldown]):
            with contained(self.problems, thread.key):
                _move(thread, poll)
        threads = list(dict.fromkeys([*current, *state.cooldown]))
        state.threads = [thread for thread in threads if thread.state in UNRESOLVED]
        state.cooldown = [thread for thread in threads if thread.state is State.COOLDOWN]


def _move(thread: Thread, poll: Poll) -> None:
    """Follows the table until the thread's state stays as it is."""
    while True:
        case = Case(thread, poll)
        if thread.state is State.FLAPPING:
            _note_latest_relapse(case)
        transition = transition_for(case)
        if transition and transition.action:
            transition.action(case)
        if not transition or transition.next_state in (None, thread.state):
            break
        thread.state = transition.next_state or thread.state
    if thread.state not in OPEN_STATES:
        thread.page = None
    if thread.state in UNRESOLVED:
        _note_what_is_open(case)


def _note_latest_relapse(case: Case) -> None:
    if case.routed_alerts and case.lead.since:
        case.thread.flapping_since = max(case.thread.flapping_since or 0, case.lead.since.timestamp())


def _note_what_is_open(case: Case) -> None:
    """Brings the thread up to date with its alerts. News that has not been told yet stays news."""
    thread = case.thread
    if not case.alerts:
        return
    thread.last_open = case.poll.moment.timestamp()
    if thread.state is State.WITHDRAWN:
        return
    if case.routed_alerts:
        thread.add_members(member for alert in case.routed_alerts for member in alert.members - case.news)
        thread.dags = sorted({*thread.dags, *(dag_id for alert in case.routed_alerts for dag_id in alert.dags)})
        thread.is_acknowledged = case.is_acknowledged()
        thread.page = case.lead.message if is_pager(thread.channel) else None
    if thread.state is not State.FLAPPING and case.was_read():
        # A part that has recovered is dropped, so that it is news again if it comes back.
        still_open = {member for alert in case.alerts for member in alert.members}
        thread.members = [member for member in thread.members if member in still_open] or thread.members
