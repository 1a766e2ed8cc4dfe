from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import opskit
from opskit.config import read_settings
from opskit.history import BlindSpot
from opskit.history.gap_rules import GapRule
from opskit.support.errors import InputError
from tests.helpers.figures import drawn_text
from tests.helpers.scenario import Scenario, at, minutes

NOW, SINCE = "2026-01-15 12:00", "2026-01-09 00:00"
STATES = {"s": "success", "f": "failed"}


def due(day):
    return at(f"2026-01-{day:02} 02:00")


def daily(days, s=None, dag_id="etl", **dag):
    """One letter a day from 9 January: success, failed, or "-" for no run."""
    s = (s or Scenario()).dag(dag_id, "0 2 * * *", **{"catchup": True, **dag})
    for day, letter in enumerate(days, 9):
        if letter in STATES:
            s.simple_run(due(day), state=STATES[letter], logical_date=due(day))
    return s


def seen(s, now=NOW, **options):
    return s.history(now, SINCE, **options)


def spans(h):
    return [(gap.first_due_at.day, gap.last_due_at.day, gap.runs) for gap in opskit.gaps(h).itertuples()]


def still_open(h):
    found = opskit.incidents(h)
    return sorted(found[found.status != "recovered"][["kind", "dag_id"]].itertuples(index=False, name=None))


def test_both_dags_have_a_gap_and_only_the_one_that_catches_up_stays_open():
    h = seen(daily("ssfssss", daily("ssfssss", dag_id="latest", catchup=False)))
    found = opskit.gaps(h)
    assert list(found) == ["dag_id", "first_due_at", "last_due_at", "runs", "reason", "matters", "rerun"]
    assert found.drop(columns="rerun").values.tolist() == [
        ["etl", due(11), due(11), 1, "load failed.", True],
        ["latest", due(11), due(11), 1, "load failed.", False],
    ]
    day = due(11).isoformat()
    assert found.rerun[0] == [f"airflow tasks clear etl --only-failed --start-date {day} --end-date {day}"]
    assert still_open(h) == [("gap", "etl")]
    assert opskit.incidents(h).rerun[0] == found.rerun[0]
    for table in (opskit.findings(h), opskit.incidents(h)):
        assert table.query("kind == 'failed'").summary.str.contains("failed run was never made good").all()


def test_an_open_failure_is_one_incident():
    h = seen(daily("sssssff"))
    assert (spans(h), still_open(h)) == ([(14, 15, 2)], [("failed", "etl")])


def test_each_gap_has_a_command_for_its_own_runs_alone():
    ranges = [
        [word[8:10] for word in command.split()[-3::2]] for [command] in opskit.gaps(seen(daily("sffsfsf"))).rerun
    ]
    assert ranges == [["10", "11"], ["13", "13"], ["15", "15"]]


def test_missing_runs_are_one_incident_until_runs_resume():
    assert still_open(seen(daily("sssss--"))) == [("missing_run", "etl")]
    h = seen(daily("sss--ss"))
    assert still_open(h) == [("gap", "etl")]
    first, last = due(12).isoformat(), due(13).isoformat()
    assert opskit.gaps(h).rerun[0] == [f"airflow backfill create --dag-id etl --from-date {first} --to-date {last}"]


@settings(max_examples=10)
@given(st.text("sf-", min_size=5, max_size=5))
def test_the_gaps_are_exactly_the_stretches_without_a_success(middle):
    days = f"s{middle}s"
    # Three runs in a row that each skip a tick are taken for another schedule.
    assume(not days.replace("f", "s").startswith("s-s-s"))
    found = [day for first, last, _ in spans(seen(daily(days))) for day in (first, last)]
    bad = {day for day, letter in enumerate(days, 9) if letter != "s"}
    assert found == sorted([*(d for d in bad if d - 1 not in bad), *(d for d in bad if d + 1 not in bad)])


def cleared(end, state=None):
    s = daily("ss-ssss")
    s.run(due(11), end, state, logical_date=due(11), started_at="11:00").task(
        "load", due(11), due(11) + minutes(1), "failed"
    )
    return seen(s.task("load", "11:00", end, state, max_tries=1), "11:11")


def test_a_clear_fills_it_only_by_succeeding():
    assert (spans(cleared("11:10")), still_open(cleared("11:10"))) == ([], [])
    assert "never made good" not in "".join(opskit.findings(cleared("11:10")).summary)
    assert still_open(cleared(None)) == still_open(cleared("11:10", "failed")) == [("gap", "etl")]
    [gap] = opskit.gaps(cleared(None)).itertuples()
    assert (gap.reason, gap.rerun) == ("load failed; a re-run is under way.", [])
    assert len(opskit.gaps(cleared("11:10", "failed")).rerun[0]) == 1
    assert spans(cleared("11:10").at(at("10:00"))) == [(11, 11, 1)]


def test_a_clear_before_the_next_run_leaves_no_gap_finding_while_it_finishes():
    s = Scenario().dag("etl", "0 2 * * *", "load >> publish", catchup=True).run("02:00", started_at="03:00")
    s.task("load", "02:00", "02:05", "failed").task("load", "03:00", "03:05", max_tries=1).task("publish", "03:05")
    assert still_open(s.history("03:06", "01:00")) == []


@pytest.mark.parametrize("run_type", ["backfill", "manual"])
def test_another_run_fills_it_only_for_that_very_date(run_type):
    def after(logical_date, state="success", end="11:10"):
        s = daily("ss-ssss").run("11:00", end, state, run_type, logical_date=logical_date)
        return spans(seen(s.task("load", "11:00", end, state)))

    assert after(due(11)) == []
    assert after(at("11:00")) == after(due(11), "failed") == after(due(11), "running", None) == [(11, 11, 1)]


def test_a_failed_run_that_was_deleted_needs_a_backfill_which_fills_it():
    def deleted(s):
        h = seen(s)
        return replace(h, runs=h.runs.assign(is_deleted=h.runs.state == "failed"))

    s = daily("ssfssss")
    assert opskit.gaps(deleted(s)).rerun[0][0].startswith("airflow backfill create")
    assert spans(deleted(s.simple_run("11:00", run_type="backfill", logical_date=due(11)))) == []


def test_a_failure_inside_a_green_run_is_a_gap_and_the_run_that_sensed_it_went_ahead():
    s = daily("ss-ssss", dag_id="source").run(due(11), due(11) + minutes(5), logical_date=due(11))
    s.task("load", due(11), due(11) + minutes(5), "failed")
    daily("sssssfs", s, "after").link("load", "source", None, "sensor")
    found = opskit.gaps(h := seen(s))
    assert list(found.dag_id) == ["source", "after"]
    assert found.reason[0] == "load failed. Went ahead without it: after (scheduled__01-11T02:00)."
    assert (
        "Fill the gaps of source first"
        in opskit.findings(h).query("kind == 'gap' and dag_id == 'after'").summary.item()
    )


@pytest.mark.parametrize(
    ("catchup", "depends_on_past", "rules", "failed", "missing"),
    [
        (False, False, [], False, False),
        (False, True, [], True, False),
        (None, False, [], pd.NA, pd.NA),
        (None, True, [], True, True),
        (True, True, [GapRule("e*", False)], False, False),
        (False, False, [GapRule("*", False), GapRule("etl")], True, True),
    ],
)
def test_what_matters(catchup, depends_on_past, rules, failed, missing):
    s = daily("sfss--s", catchup=catchup).define("load", depends_on_past=depends_on_past)
    h = seen(s).relabelled(gap_rules=tuple(rules))
    assert list(map(str, opskit.gaps(h).matters)) == [str(failed), str(missing)]
    assert still_open(h) == [("gap", "etl")] * (failed is True)


def test_a_paused_dag_gets_no_backfill_and_a_gone_one_no_finding():
    assert opskit.gaps(seen(daily("sssss--", is_paused=True))).rerun[0] == []
    assert ("gap", "etl") not in still_open(seen(daily("ssfssss", is_active=False)))


def test_db_clean_makes_none_even_where_it_spares_a_cleared_run():
    assert spans(seen(daily("----sss"))) == []
    s = daily("----sss").run(due(9), "11:10", logical_date=due(9), started_at="11:00").task("load", "11:00", "11:10")
    assert spans(seen(s)) == []


def test_runs_that_could_not_be_read_are_no_gap():
    assert spans(seen(daily("sss--ss"), blind_spots=[BlindSpot("runs", "refused")])) == []


def test_the_setting_is_read_and_kept_in_an_incident_file():
    Path("opskit.toml").write_text('[[gap]]\ndag = "etl"\n')
    file = seen(daily("ssfssss", catchup=False)).relabelled(gap_rules=read_settings().gap).save("kept")
    Path("opskit.toml").unlink()
    assert still_open(opskit.load(file)) == [("gap", "etl")]


@pytest.mark.parametrize(
    ("text", "error"),
    [('dag = "a"\nmatters = "no"', "true or false"), ("matters = true", "needs `dag`"), ('dag = ["a"]', "one DAG")],
)
def test_a_wrong_setting_is_refused(text, error):
    Path("opskit.toml").write_text(f"[[gap]]\n{text}\n")
    with pytest.raises(InputError, match=error):
        read_settings()


@pytest.mark.slow
def test_the_demo_has_a_gap_that_a_downstream_dag_went_ahead_of(company):
    [summary] = opskit.findings(company).query("kind == 'gap'").summary
    assert summary.startswith("inventory_snapshot has a gap")
    assert "Went ahead without it: restock_planner" in summary


def test_the_calendar_marks_each_due_time():
    h = seen(daily("sf-ssss", daily("ssssfsf", daily("sssssss", dag_id="fine"), "<b>latest", catchup=False)))
    figure = opskit.plot_gaps(h)
    assert {trace.name: [pd.Timestamp(x).day for x in trace.x] for trace in figure.data if "gap" in trace.name} == {
        "gap that matters": [10, 11],
        "gap that does not matter": [13],
        "gap, and not yet recovered": [15],
    }
    assert len(figure.data[0].x) == 10
    assert "<b>latest" not in drawn_text(figure)
    assert opskit.plot_gaps(h, "fine").layout.yaxis.ticktext == ("fine",)
    assert "No gap" in drawn_text(opskit.plot_gaps(h.only("fine")))


def test_no_dags_and_no_runs():
    assert opskit.gaps(seen(Scenario())).empty
    assert opskit.gaps(seen(Scenario().dag(catchup=True))).empty


def test_a_rule_that_matches_no_dag_is_a_blind_spot_unless_its_dag_was_left_out():
    h = seen(daily("sssssss")).relabelled(gap_rules=(GapRule("et*"), GapRule("etll")))
    [found] = opskit.incidents(h).itertuples()
    assert found.kind == "blind_spot"
    assert found.summary == "The [[gap]] rule for 'etll' matches no DAG. Did you mean 'etl'?"
    assert opskit.incidents(h.relabelled(coverage=replace(h.coverage, dags=("etl",)))).empty


def test_a_run_with_no_logical_date_fills_only_its_own_gap():
    s = Scenario().dag("etl", "0 2 * * *", catchup=True).simple_run(due(13), state="failed").simple_run(due(14))
    s.run(due(15), "06:10", started_at="06:00").task("load", "02:00", "02:10", "failed").task("load", "06:00", "06:10")
    assert spans(seen(s)) == [(13, 13, 1)]
