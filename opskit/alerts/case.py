"""The facts that the table of transitions asks about: those of one check, and those of one thread in it."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property

import pandas as pd

from opskit.alerts.alert import ALERTED, Alert
from opskit.alerts.gaps import gaps_left_by, may_be_unfilled, was_accepted
from opskit.alerts.resolution import LONG_COOLDOWN, Resolver
from opskit.alerts.routing import Destination, Routing
from opskit.alerts.state import OPEN_STATES, AlertState, State, Thread, moment_of
from opskit.analysis.findings.checks.gaps import GAP
from opskit.analysis.findings.checks.no_work import NO_WORK
from opskit.analysis.findings.finding import Key
from opskit.analysis.incidents.alert_scope import final_form
from opskit.analysis.incidents.grouping import Incident
from opskit.analysis.situation import Situation
from opskit.analysis.trends.idle_tasks import NEARLY_NORMAL_AFTER
from opskit.config import Settings
from opskit.history.silences import Ack
from opskit.notify.channels import is_machine, is_pager, takes_reminders
from opskit.support.groups import grouped

_BETWEEN_UPDATES = pd.Timedelta(minutes=15)
_WITHDRAWN_KEPT_FOR = pd.Timedelta(days=7)
_SET_BY_RULES = ("sla_miss", "at_risk", GAP.name)


class Poll:
    """What one check found. It has no `situation` if Airflow could not be read."""

    def __init__(
        self,
        state: AlertState,
        routing: Routing,
        settings: Settings,
        moment: pd.Timestamp,
        alerts: list[Alert],
        acks: Sequence[Ack],
        situation: Situation | None,
    ) -> None:
        self.state = state
        self.routing = routing
        self.settings = settings
        self.moment = moment
        self.alerts = alerts  # the open ones, most urgent first
        self.acks = acks
        self.resolver = Resolver(situation) if situation else None
        self.backed_up_channels = {entry.channel for entry in state.outbox}
        self.gap_alerts = {alert.dag_id: alert for alert in alerts if alert.kind == GAP.name}
        self.alerts_by_dag = grouped((alert.dag_id, alert) for alert in alerts)
        self._places = grouped((final_form(key), place) for place, alert in enumerate(alerts) for key in alert.members)
        self._destinations: dict[int, Destination] = {}
        # Matching alerts with threads fills these in.
        self.merged: set[Thread] = set()
        self.starts: dict[Thread, Alert] = {}  # the alert that opens a thread, or brings it back
        self.threads_by_title: dict[tuple[str, Key], list[Thread]] = {}

    def alerts_sharing(self, members: Iterable[Key]) -> list[Alert]:
        places = {place for member in members for place in self._places.get(final_form(member), ())}
        return [self.alerts[place] for place in sorted(places)]

    def is_muted(self, alert: Alert) -> bool:
        return bool(alert.mutes(self.settings.mute, self.moment))

    def destination_of(self, alert: Alert) -> Destination:
        if id(alert) not in self._destinations:
            self._destinations[id(alert)] = (
                Destination([]) if self.is_muted(alert) else self.routing.destination_of(alert)
            )
        return self._destinations[id(alert)]

    def gaps_left_by(self, thread: Thread) -> list[Alert]:
        if not self.resolver or not self.gap_alerts:
            return []
        return gaps_left_by(thread, self.gap_alerts, self.resolver.situation.evidence)


class Case:
    """One thread at one check. Each fact is worked out only if a row of the table asks for it."""

    def __init__(self, thread: Thread, poll: Poll) -> None:
        self.thread = thread
        self.poll = poll

    @property
    def resolver(self) -> Resolver:
        """Only for the rows that come after it is known that the thread's trouble `was_read`."""
        assert self.poll.resolver
        return self.poll.resolver

    @cached_property
    def alerts(self) -> list[Alert]:
        """The open alerts that it is about. The gaps that a flapping DAG leaves are told when it has settled."""
        alerts = self.poll.alerts_sharing(self.thread.members)
        if self.thread.state is State.FLAPPING:
            return [alert for alert in alerts if alert.kind != GAP.name]
        return alerts

    @cached_property
    def routed_alerts(self) -> list[Alert]:
        return [alert for alert in self.alerts if self.thread.channel in self.poll.destination_of(alert).channels]

    @cached_property
    def news(self) -> set[Key]:
        """The grave findings that the channel has not been told of."""
        members = {member for alert in self.routed_alerts for member in alert.members}
        return {member for member in members.difference(self.thread.members) if ALERTED[member.kind].is_grave}

    @property
    def lead(self) -> Alert:
        """The alert whose message is sent: the most urgent one with news, or else the most urgent."""
        return next((alert for alert in self.routed_alerts if alert.members & self.news), self.routed_alerts[0])

    @property
    def severity(self) -> str:
        return "critical" if any(alert.severity == "critical" for alert in self.routed_alerts) else "warning"

    @cached_property
    def gaps_left(self) -> list[Alert]:
        return self.poll.gaps_left_by(self.thread)

    @cached_property
    def meant(self) -> list[Incident]:
        """The incidents that it is about, which someone has since said are on purpose."""
        return [one for one in self.resolver.situation.meant if not one.members.isdisjoint(self.thread.members)]

    # The conditions of the table, in its order.

    def is_a_gap(self) -> bool:
        return self.thread.kind == GAP.name

    def is_back(self) -> bool:
        return self.thread in self.poll.starts

    def has_cooled_down(self) -> bool:
        return bool(self._time_since(self.thread.last_open) >= LONG_COOLDOWN)

    def was_merged(self) -> bool:
        return self.thread in self.poll.merged

    def has_only_gaps_left(self) -> bool:
        is_over = all(alert.kind == GAP.name for alert in self.alerts)
        return is_over and bool(self.gaps_left) and self.was_read() and self.has_passed()

    def is_worse(self) -> bool:
        """A finding of a new kind, or a turn to critical, is told at once. More of the same waits a little."""
        if self.severity == "critical" and self.thread.severity != "critical":
            return True
        new_kinds = {member.kind for member in self.news} - {member.kind for member in self.thread.members}
        return bool(new_kinds or (self.news and self._time_since(self.thread.last_said) >= _BETWEEN_UPDATES))

    def is_acknowledged(self) -> bool:
        alerts = self.routed_alerts
        return bool(alerts) and all(alert.acks(self.poll.acks, self.poll.moment) for alert in alerts)

    def is_snooze_over(self) -> bool:
        return self.thread.is_acknowledged and self._is_reminded()

    def is_reminder_due(self) -> bool:
        thread = self.thread
        quiet_for = self._time_since(max(thread.last_said, thread.flapping_since or 0))
        return (
            self._is_reminded()
            and thread.channel not in self.poll.backed_up_channels
            and thread.reminders < self.poll.settings.reminders
            and quiet_for.total_seconds() >= self.poll.settings.remind_every
        )

    def is_routed(self) -> bool:
        return bool(self.routed_alerts)

    def is_owed_nothing(self) -> bool:
        """A program has been told that it is closed. A person is owed no recovery that another thread will tell."""
        thread = self.thread
        namesakes = self.poll.threads_by_title.get((thread.channel, thread.title_key), ())
        if is_machine(thread.channel):
            return True
        if self.alerts:  # while its trouble lasts, the other thread may yet take a new title
            return False
        is_spoken_for = any(_speaks_for(other, thread) for other in namesakes)
        return is_spoken_for or self._time_since(thread.last_open) >= _WITHDRAWN_KEPT_FOR

    def was_read(self) -> bool:
        """An SLA or a gap rule that was left out for a mistake in it takes its findings along."""
        if self.poll.settings.mistakes and any(member.kind in _SET_BY_RULES for member in self.thread.members):
            return False
        return bool(self.poll.resolver) and self.resolver.was_read(self.thread.members, self.thread.dags)

    def was_not_read(self) -> bool:
        return not self.was_read()

    def is_muted_page(self) -> bool:
        return self._is_unwanted_page() and self.poll.is_muted(self.alerts[0])

    def is_rerouted_page(self) -> bool:
        """A route that was left out for a mistake in it has not given up its pages."""
        return self._is_unwanted_page() and not self.poll.settings.mistakes

    def is_still_open(self) -> bool:
        return bool(self.alerts)

    def is_meant(self) -> bool:
        return bool(self.meant)

    def is_paused_or_removed(self) -> bool:
        """Its DAG is paused or gone, or a finding of it is open but no longer alerted, which a pause brings about."""
        still_open = (member for member in self.thread.members if final_form(member) in self.resolver.open_findings)
        is_unalerted = any(not self.poll.alerts_sharing([member]) for member in still_open)
        return is_unalerted or self.resolver.is_paused_or_removed(self.thread)

    def has_since_failed(self) -> bool:
        if self.thread.kind not in ("stuck", "at_risk"):
            return False
        failures = (alert for alert in self.poll.alerts_by_dag.get(self.thread.dag_id, ()) if "failed" in alert.kinds)
        return any(alert.since and alert.since > moment_of(self.thread.since) for alert in failures)

    def has_lost_its_sla(self) -> bool:
        return self.resolver.has_lost_its_sla(self.thread)

    def may_have_a_gap(self) -> bool:
        return self.is_a_gap() and may_be_unfilled(self.thread, self.resolver.situation.evidence)

    def is_title_still_true(self) -> bool:
        """What its title names is open again, in another incident, so "Recovered" under that title would be false."""
        key = self.thread.title_key
        is_a_title = any(alert.title_key == key for alert in self.poll.alerts_by_dag.get(key.dag_id, ()))
        return is_a_title or key in self.resolver.open_findings

    def was_accepted(self) -> bool:
        evidence = self.resolver.situation.evidence
        return self.is_a_gap() and self.has_passed() and was_accepted(self.thread, evidence)

    def has_passed(self) -> bool:
        return self.resolver.has_passed(self.thread)

    def has_become_usual(self) -> bool:
        return self.thread.kind == NO_WORK.name and self._time_since(self.thread.since) >= NEARLY_NORMAL_AFTER

    def has_lapsed(self) -> bool:
        """A failed run that was deleted may never be followed by a success, but its page has to end."""
        return (
            is_pager(self.thread.channel)
            and self.has_cooled_down()
            and self.resolver.has_stayed_well(self.thread, self.poll.moment)
        )

    def _time_since(self, seconds: float) -> pd.Timedelta:
        return self.poll.moment - moment_of(seconds)

    def _is_reminded(self) -> bool:
        if ALERTED[self.thread.kind].is_told_once and self.severity != "critical" and not self.thread.is_acknowledged:
            return False
        return self.is_routed() and self.poll.settings.reminders > 0 and takes_reminders(self.thread.channel)

    def _is_unwanted_page(self) -> bool:
        return bool(self.alerts) and self.poll.routing.is_own_pager(self.thread.channel)


def _speaks_for(other: Thread, withdrawn: Thread) -> bool:
    """Whether the other thread is about the same trouble, and will have the last word on it or has had it."""
    is_the_same = other.title == withdrawn.title or not set(other.members).isdisjoint(withdrawn.members)
    has_ended_since = other.state is not State.WITHDRAWN and other.last_said > withdrawn.last_said
    return is_the_same and (other.state in OPEN_STATES or has_ended_since)
