import pytest

import opskit
from opskit.alerts import acknowledge as acknowledging
from opskit.alerts.acknowledge import acknowledge, draft, open_incidents
from opskit.answers.troubles import evidence_of, situation_of
from tests.helpers.idle_fleet import DAY, with_durations
from tests.helpers.polls import as_loaded, poll
from tests.helpers.scenario import Scenario, at, minutes


def ack(h, monkeypatch):
    situation = situation_of(evidence_of(h := as_loaded(h)))
    monkeypatch.setattr(acknowledging, "now", lambda: h.as_of)
    acknowledge(h.silences, [draft(situation, one) for one in open_incidents(situation)], None, "")


def paused(hours, runs=("01:00", "02:00"), is_paused=True):
    s = Scenario().dag("etl", "0 * * * *", is_paused=is_paused)
    for due in runs:
        s.simple_run(due)
    return s.history(at("00:30") + minutes(60 * hours), "00:30")


def idle(days, works_again=False):
    """The window is that of a check, so it moves past the days on which the task worked."""
    last = at("02:00") + days * DAY
    seconds = ([600] * 15 + [5] * days + [600] * works_again)[-15:]
    return with_durations(seconds, last=last).history(last + minutes(30), last - 14.5 * DAY)


def test_a_pause_is_told_once_and_so_is_its_end(hook):
    assert [poll(paused(hours)) for hours in (2, 3, 12)] == [[], ["New"], []]
    assert poll(paused(13, ("01:00", "02:00", "13:00"), is_paused=False)) == ["Recovered"]


def test_an_ack_says_that_a_pause_is_on_purpose(hook, monkeypatch):
    poll(paused(3))
    ack(paused(3), monkeypatch)
    assert [poll(paused(hours)) for hours in (4, 20)] == [["Accepted"], []]
    h = as_loaded(paused(21))
    assert opskit.findings(h).empty
    assert opskit.Report(h).subject.startswith("Nothing to do now: 1 on purpose, 0 DAGs fine")


def test_idle_work_recovers_only_when_it_returns(hook):
    assert [poll(h) for h in (idle(1), idle(2, works_again=True))] == [["New"], ["Recovered"]]


@pytest.mark.parametrize(("first", "again", "said"), [(5, 10, ["Recovered"]), (None, 10, ["Recovered"]), (5, 0.1, [])])
def test_an_idle_run_that_is_cleared_is_judged_by_what_it_then_does(first, again, said, hook):
    s = with_durations([600] * 12 + [first])
    s.instances[-1]["try_number"] = 1
    assert poll(s.history("02:30", at("02:00") - 14 * DAY)) == ["New"]
    s.task("load", "03:00", at("03:00") + minutes(again))
    s.runs[-1] |= {"started_at": at("03:00"), "ended_at": at("03:11")}
    h = s.history("03:30", at("02:00") - 14 * DAY)
    assert (poll(h), opskit.findings(h).empty) == (said, bool(said))


@pytest.mark.slow
def test_a_level_that_has_held_for_two_weeks_is_closed_and_never_called_recovered(hook):
    said = [state for days in (1, 11, 13, 14, 16) for state in poll(idle(days))]
    assert (said[0], said[-1]) == ("New", "Closed")
    assert "Recovered" not in said


def test_an_idle_run_that_takes_a_few_seconds_longer_is_no_recovery(hook):
    for seconds, said in (([600] * 12 + [1], ["New"]), ([600] * 12 + [1, 7, 1, 6], [])):
        last = at("02:00") + len(seconds) * DAY
        h = with_durations(seconds, last=last).history(last + minutes(30), last - 14.5 * DAY)
        assert [state for state in poll(h) if state in ("New", "Recovered", "Closed")] == said
