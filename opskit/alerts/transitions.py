"""Every rule for what a channel is told of an incident, as one ordered table."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import NamedTuple

from opskit.alerts import messages
from opskit.alerts.case import Case
from opskit.alerts.messages import tell_closed
from opskit.alerts.state import OPEN_STATES, State

UNTOLD = State.UNTOLD
OPEN = State.OPEN
FLAPPING = State.FLAPPING
GAP = State.GAP
WITHDRAWN = State.WITHDRAWN
COOLDOWN = State.COOLDOWN
CLOSED = State.CLOSED
SAME = None
UNRESOLVED = (*OPEN_STATES, WITHDRAWN)
_PART_OF_ANOTHER = "It goes on as part of another incident."
_SINCE_FAILED = "It has since failed, which is another incident."
_OFF_THE_RECORD = "It is no longer on record, though no success has followed."


class Transition(NamedTuple):
    """A thread in one of `states`, of which `condition` holds, goes to `next_state`. `action` tells its channel."""

    states: Collection[State]
    condition: Callable[[Case], bool]
    next_state: State | None
    action: Callable[[Case], None] | None = None


def _always(case: Case) -> bool:
    return True


# The first row that holds decides. A thread whose state has changed then goes through the table again.
TRANSITIONS = (
    # It begins, or comes back.
    Transition([UNTOLD], Case.is_a_gap, GAP, messages.tell_new),
    Transition([UNTOLD], _always, OPEN, messages.tell_new),
    Transition([COOLDOWN], Case.is_back, FLAPPING, messages.tell_flapping),
    Transition([COOLDOWN], Case.has_cooled_down, CLOSED),
    # It changes shape.
    Transition(OPEN_STATES, Case.was_merged, WITHDRAWN, tell_closed(_PART_OF_ANOTHER)),
    Transition([OPEN, FLAPPING], Case.has_only_gaps_left, GAP, messages.tell_gap_remains),
    # It lasts, and is routed to this channel.
    Transition(OPEN_STATES, Case.is_worse, SAME, messages.tell_worse),
    Transition(OPEN_STATES, Case.is_acknowledged, SAME),
    Transition([OPEN, GAP], Case.is_snooze_over, SAME, messages.tell_still_open),
    Transition(OPEN_STATES, Case.is_reminder_due, SAME, messages.remind),
    Transition(OPEN_STATES, Case.is_routed, SAME),
    Transition([WITHDRAWN], Case.is_owed_nothing, CLOSED),
    # Nothing ends while opskit cannot read what it is about.
    Transition(UNRESOLVED, Case.was_not_read, SAME),
    # It lasts, but is not routed here.
    Transition(OPEN_STATES, Case.is_muted_page, WITHDRAWN, tell_closed("It is muted.")),
    Transition(OPEN_STATES, Case.is_rerouted_page, WITHDRAWN, tell_closed("It is no longer routed here.")),
    Transition(UNRESOLVED, Case.is_still_open, SAME),
    # It has dropped from sight, but that is no recovery.
    Transition(UNRESOLVED, Case.is_meant, CLOSED, messages.tell_meant),
    Transition(UNRESOLVED, Case.is_paused_or_removed, WITHDRAWN, tell_closed("Its DAG is paused or gone.")),
    Transition(UNRESOLVED, Case.has_since_failed, WITHDRAWN, tell_closed(_SINCE_FAILED)),
    Transition(UNRESOLVED, Case.has_lost_its_sla, WITHDRAWN, tell_closed("Its SLA is no longer set.")),
    Transition(UNRESOLVED, Case.may_have_a_gap, SAME),
    Transition(UNRESOLVED, Case.is_title_still_true, WITHDRAWN, tell_closed(_PART_OF_ANOTHER)),
    # It is over.
    Transition(UNRESOLVED, Case.was_accepted, CLOSED, messages.tell_accepted),
    Transition([OPEN], Case.has_passed, COOLDOWN, messages.tell_recovered),
    Transition([FLAPPING, GAP, WITHDRAWN], Case.has_passed, CLOSED, messages.tell_recovered),
    Transition(UNRESOLVED, Case.has_become_usual, CLOSED, tell_closed("It has lasted so long that it is now usual.")),
    Transition(OPEN_STATES, Case.has_lapsed, CLOSED, tell_closed(_OFF_THE_RECORD)),
)


def transition_for(case: Case) -> Transition | None:
    rows = (row for row in TRANSITIONS if case.thread.state in row.states)
    return next((row for row in rows if row.condition(case)), None)
