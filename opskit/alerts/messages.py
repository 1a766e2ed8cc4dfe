"""What a channel is told at each transition of a thread."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import pandas as pd

from opskit.alerts.alert import ALERTED, Alert
from opskit.alerts.case import Case
from opskit.alerts.gaps import gap_remains, left_undone
from opskit.alerts.outbox import enqueue_in_thread
from opskit.alerts.state import State, Thread, moment_of
from opskit.analysis.findings.checks.gaps import GAP
from opskit.analysis.incidents.alert_scope import final_form
from opskit.history.times import format_length
from opskit.notify.channels import is_machine, is_pager
from opskit.notify.message import Message
from opskit.wording.findings import sentences
from opskit.wording.silences import ack_text

_FLAPPING = "It keeps coming back. It stays open, and is not told each time, until it has stayed well."
_TITLED_BY_A_COUNT = ("missing_run", "import_error", GAP.name)
_LAST_RESORT = "No working route or default channel takes this, so it goes to every channel."


def tell_new(case: Case) -> None:
    _tell(case, _message_of(case, case.poll.starts.pop(case.thread)))


def tell_flapping(case: Case) -> None:
    thread = case.thread
    alert = case.poll.starts.pop(thread)
    thread.flapping_since = (alert.since or case.poll.moment).timestamp()
    thread.is_acknowledged = False
    if not _is_named_by(thread, alert):  # another part of it is what came back
        _retitle(thread, alert)
    _tell(case, replace(_message_of(case, alert).with_note(_FLAPPING), state="Flapping"))


def tell_gap_remains(case: Case) -> None:
    thread = case.thread
    poll = case.poll
    gaps = case.gaps_left
    if thread.state is State.OPEN:  # the failure is over, and may yet flap
        members = [member for member in thread.members if member.kind != GAP.name]
        poll.state.cooldown.append(replace(thread, state=State.COOLDOWN, members=members, page=None))
    thread.kind = GAP.name
    thread.add_members(member for gap in gaps for member in gap.members)
    thread.flapping_since = None
    thread.is_acknowledged = False
    thread.last_said = poll.moment.timestamp()
    # People who heard of the failure hear of its gaps whatever their route asks for, but a pager does not.
    if is_pager(thread.channel):
        is_wanted = any(thread.channel in poll.destination_of(gap).channels for gap in gaps)
    else:
        is_wanted = not all(poll.is_muted(gap) for gap in gaps)
    if is_wanted:
        _tell(case, gap_remains(gaps))


def tell_worse(case: Case) -> None:
    is_only_a_miss = {member.kind for member in case.news} == {"sla_miss"}
    _tell_update(case, "SLA missed" if is_only_a_miss else "Worse")
    case.thread.add_members(case.news)


def tell_still_open(case: Case) -> None:
    _tell_update(case, "Still open")


def remind(case: Case) -> None:
    case.thread.reminders += 1
    is_last = case.thread.reminders == case.poll.settings.reminders
    _tell_update(case, "Still open (last reminder)" if is_last else "Still open")


def tell_recovered(case: Case) -> None:
    situation = case.resolver.situation
    h = situation.history
    lasted = max(h.as_of - moment_of(case.thread.since), pd.Timedelta(0))
    text = f"This was over by {h.format(h.as_of)}, {format_length(lasted)} after it began."
    _tell_end(case, "Recovered", "good", sentences(text, left_undone(case.thread, situation.evidence)))


def tell_accepted(case: Case) -> None:
    situation = case.resolver.situation
    gap_parts = (part for dag_id in case.thread.dags for part in situation.evidence.gaps.accepted.get(dag_id, ()))
    said = dict.fromkeys(ack_text(part.accepted, situation.history.timezone) for part in gap_parts if part.accepted)
    _tell_end(case, "Accepted", "quiet", sentences("The data is still missing", *said))


def tell_meant(case: Case) -> None:
    situation = case.resolver.situation
    acks = dict.fromkeys(ack for incident in case.meant for ack in situation.silences(incident)[0])
    said = (ack_text(ack, situation.history.timezone) for ack in acks)
    _tell_end(case, "Accepted", "quiet", sentences("This is on purpose", *said))


def tell_closed(reason: str) -> Callable[[Case], None]:
    """Only a program is told, since it would otherwise hold the incident open."""

    def tell(case: Case) -> None:
        if is_machine(case.thread.channel):
            _tell_end(case, "Closed", "quiet", f"{reason} This is no recovery.")

    return tell


def _message_of(case: Case, alert: Alert) -> Message:
    if case.poll.destination_of(alert).is_last_resort:
        return alert.message.with_note(_LAST_RESORT)
    return alert.message


def _is_named_by(thread: Thread, alert: Alert) -> bool:
    return thread.title_key in (alert.title_key, *map(final_form, alert.members))


def _retitle(thread: Thread, alert: Alert) -> None:
    thread.title = alert.message.title
    thread.title_key = alert.title_key


def _tell_update(case: Case, state: str) -> None:
    """The title stays while it is true: not once its own part is over, nor after "may miss" or "missed 2 runs"."""
    thread = case.thread
    is_over = not any(_is_named_by(thread, alert) for alert in case.alerts)
    may_count = thread.title_key == case.lead.title_key and thread.title_key.kind in _TITLED_BY_A_COUNT
    if is_over or may_count or ALERTED[thread.kind].becomes:
        _retitle(thread, case.lead)
    _tell(case, replace(_message_of(case, case.lead), state=state, severity=case.severity))


def _tell(case: Case, message: Message) -> None:
    enqueue_in_thread(case.poll.state, case.thread, message, case.poll.moment, is_open=True)


def _tell_end(case: Case, state: str, tone: str, text: str) -> None:
    thread = case.thread
    message = Message(state, tone, thread.title, text, url=thread.url, category=thread.category)
    enqueue_in_thread(case.poll.state, thread, message, case.poll.moment, is_open=False)
