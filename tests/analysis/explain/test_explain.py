from random import Random

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import opskit
from opskit.analysis.explain.critical_path import TimeUse
from opskit.analysis.explain.time_spent import Note
from opskit.wording import explanations
from tests.helpers.scenario import Scenario, at, minutes


def times(explanation):
    return {row.cause: row.time / minutes(1) for row in explanation.breakdown.itertuples() if row.time}


def test_every_moment_is_spent_on_one_activity():
    s = Scenario().dag("etl", None, "wait >> load >> send", "side >> send").define("wait", operator="S3KeySensor")
    s.define("load", retries=1).run("02:00", "03:01", started_at="02:02")
    s.task("wait", "02:04", "02:14", queued="02:03").task("side", "02:03", "02:20")
    s.task("load", "02:15", "02:26", "failed").task("load", "02:33", "02:50", queued="02:31").task(
        "send", "02:50", "03:00"
    )
    answer = opskit.explain(s.history("04:00"), "etl")
    assert times(answer) == {
        "late_start": 2,
        "scheduling": 3,
        "queue": 3,
        "failed_tries": 11,
        "retry_wait": 5,
        "sensor_wait": 10,
        "work": 27,
    }
    assert list(answer.path.task_id) == ["wait", "load", "send"]
    assert dict(zip(answer.slack.task_id, answer.slack.slack, strict=True))["side"] == minutes(30)
    assert sum(times(opskit.explain(s.history("04:00"), "etl", task="side")).values()) == 20


@pytest.mark.parametrize(
    ("keep_tries", "expected"),
    [
        (True, {"late_start": 1, "failed_tries": 239, "retry_wait": 2, "work": 118}),
        (False, {"late_start": 1, "unknown": 241, "work": 118}),
    ],
)
def test_earlier_tries_are_counted_or_said_to_be_missing(keep_tries, expected):
    s = Scenario().dag().define("load", retries=1).run("09:00", "15:00", started_at="09:01")
    h = (
        s.task("load", "09:01", "13:00", "failed")
        .task("load", "13:02", "15:00")
        .history("16:00", keep_tries=keep_tries)
    )
    assert times(opskit.explain(h, "etl")) == expected
    assert ("no record" in str(opskit.explain(h, "etl"))) != keep_tries


def test_it_reads_as_a_sentence_that_names_who_held_the_pool():
    s = Scenario().dag("backfill_orders").run("01:00", "02:38").task("load", "01:00", "02:38", pool="etl")
    s.dag("orders").define("load", retries=1)
    for day in range(10, 15):
        s.simple_run(f"2026-01-{day} 02:00", 20)
    s.run("02:00", "03:12", dag_version=2).task("load", "02:38", "02:49", "failed", pool="etl").task(
        "load", "02:49", "03:12", pool="etl"
    )
    s.runs[-2]["dag_version"] = 1
    answer = opskit.explain(s.history("04:00", "2026-01-09 00:00", pools=[{"pool": "etl", "slots": 1}]), "orders")
    assert answer.sentence == (
        "52 min later than usual: 38 min waiting for pool etl (held by backfill_orders), "
        "11 min on a failed try of load, 3 min of slower work, mostly load."
    )
    assert answer.breakdown.set_index("cause").usual["work"] == minutes(20)
    assert "DAG version 2" in answer.notes[0]
    assert [trace.name for trace in answer.plot().data] == ["this run", "usual"]


def test_a_clear_is_not_a_retry():
    s = Scenario().dag("etl", None, "load >> send").run("02:00", "09:20", started_at="09:00")
    s.task("load", "02:00", "02:10", "failed").task("load", "09:00", "09:10", max_tries=1).task(
        "send", "09:10", "09:20"
    )
    answer = opskit.explain(s.history("10:00"), "etl")
    assert times(answer) == {"failed_tries": 10, "cleared_wait": 410, "work": 20}
    assert "cleared" in str(answer)


def test_a_trigger_rule_decides_which_task_mattered():
    s = (
        Scenario()
        .dag("etl", None, "fast >> use", "slow >> use")
        .define("use", trigger_rule="one_success")
        .run("02:00", "02:40")
    )
    h = s.task("fast", "02:00", "02:05").task("slow", "02:00", "02:09").task("use", "02:10", "02:40").history("04:00")
    assert list(opskit.explain(h, "etl").path.task_id) == ["fast", "use"]


def test_skips_and_the_slowest_mapped_copy():
    s = Scenario().dag("etl", None, "pick >> left >> join", "pick >> right >> join").run("02:00", "02:31")
    s.task("pick", "02:00", "02:01").task("right", end="02:01", state="skipped")
    s.task("left", "02:01", "02:30", map_index=0).task("left", "02:01", "02:10", map_index=1).task(
        "join", "02:30", "02:31"
    )
    path = opskit.explain(s.history("04:00"), "etl").path
    assert list(zip(path.task_id, path.map_index, strict=True)) == [("pick", -1), ("left", 0), ("join", -1)]


def test_the_path_continues_into_the_dag_that_a_sensor_waited_for():
    s = Scenario().dag("source").simple_run("01:50", 40).dag("etl", None, "wait >> use")
    s.define("wait", operator="ExternalTaskSensor").link("wait", "source", None, "sensor")
    answer = opskit.explain(
        s.run("02:00", "02:40").task("wait", "02:00", "02:31").task("use", "02:31", "02:40").history("04:00"), "etl"
    )
    assert times(answer) == {"upstream_dag": 30, "sensor_wait": 1, "work": 9}
    assert list(answer.path.dag_id) == ["source", "etl", "etl"]


def test_failed_unfinished_and_timed_out_runs():
    def etl(*run):
        return Scenario().dag("etl", None, "load >> send").run("02:00", *run)

    failed = (
        etl("02:11", "failed")
        .task("load", "02:00", "02:10", "failed")
        .task("send", end="02:10", state="upstream_failed")
    )
    unfinished = etl().task("load", "02:00", "02:10").task("send", queued="02:15")
    timed_out = etl("02:30", "failed").task("load", "02:00", state="skipped").task("send", state="skipped")
    assert [times(opskit.explain(s.history("03:00"), "etl")) for s in (failed, unfinished, timed_out)] == [
        {"failed_tries": 10, "scheduling": 1},
        {"work": 10, "scheduling": 5, "queue": 45},
        {"work": 30},
    ]


def test_with_no_graph_the_path_is_inferred_from_times():
    s = Scenario().dag().run("02:00", "02:30")
    s.task("first", "02:00", "02:10").task("aside", "02:00", "02:05").task("last", "02:11", "02:30").tasks.clear()
    answer = opskit.explain(s.history("04:00"), "etl")
    assert list(answer.path.task_id) == ["first", "last"]
    assert "inferred from times" in str(answer)


def test_every_activity_and_remark_has_words():
    assert (set(explanations._PHRASES), set(explanations._NOTES)) == (set(TimeUse), set(Note))


def random_run(chance):
    """A run of a random DAG, with retries, skips, mapped tasks, sensors, and clocks that disagree."""
    s, ends = Scenario().dag("etl", None, "t0").run("02:00", started_at=at("02:00") + minutes(chance.randint(0, 1))), []
    for number in range(chance.randint(1, 12)):
        name, parents = f"t{number}", chance.sample(range(number), min(number, chance.randint(0, 3)))
        s.define(
            name,
            retries=2,
            operator=chance.choice(["Operator", "Sensor"]),
            trigger_rule=chance.choice(["all_success", "all_done", "one_success", "always"]),
        )
        for parent in parents:
            s.link(name, "etl", f"t{parent}", "task")
        ready = end = max([at("02:01"), *(ends[parent] for parent in parents)])
        for index in chance.choice([[-1], [0, 1]]):
            clock, tries = ready, chance.randint(0, 3)
            for attempt in range(tries):
                queued = clock + pd.Timedelta(seconds=chance.randint(-1, 300))
                start = queued + pd.Timedelta(seconds=chance.randint(0, 300))
                clock = start + pd.Timedelta(seconds=chance.randint(5, 300))
                s.task(name, start, clock, "success" if attempt == tries - 1 else "failed", queued, map_index=index)
            if not tries:
                s.task(name, end=clock, state=chance.choice(["skipped", "upstream_failed"]), map_index=index)
            end = max(end, clock)
        ends.append(end)
    s.runs[0] |= {"state": "success", "ended_at": max(ends) + minutes(0.1)}
    return s


@pytest.mark.slow
@given(st.integers(), st.booleans(), st.floats(0.02, 1.5))
def test_the_breakdown_adds_up_exactly(seed, keep_tries, share):
    h = random_run(Random(seed)).history("23:00", keep_tries=keep_tries)
    h = h.at(at("02:01") + (h.runs.ended_at[0] - at("02:00")) * share)
    answer, end = opskit.explain(h, "etl"), h.runs.ended_at.fillna(h.as_of)[0]
    assert answer.breakdown.time.sum() == end - at("02:00")
    assert (answer.breakdown.time >= pd.Timedelta(0)).all()
    assert list(answer.stretches.start[1:]) == list(answer.stretches.end[:-1])


@pytest.mark.parametrize("typed", ["15 Jan 02:30 UTC", "02:30", "2026-01-15 02:30", "2026-01-15 02:30:17"])
def test_a_deadline_is_found_as_opskit_prints_it(typed):
    s = Scenario().dag("etl", None).simple_run("02:00:17", 45, run_type="manual").simple_run("05:00", run_type="manual")
    h, sla = s.history("06:00"), opskit.Sla("etl", finish_within="30 min")
    assert "late for 15 Jan 02:30 UTC" in opskit.findings(h, sla).summary.item()
    assert opskit.explain(h, "etl", deadline=typed, slas=sla).run_id == "manual__01-15T02:00"


def test_a_failure_inside_a_green_run_is_said_first():
    s = Scenario().dag("etl", None, "geocode >> tidy").define("tidy", trigger_rule="all_done").run("02:00", "02:20")
    h = s.task("geocode", "02:00", "02:10", "failed").task("tidy", "02:10", "02:20").history("03:00")
    assert opskit.explain(h, "etl").sentence.startswith("geocode failed, yet the run shows success. Ended 20 min")
    assert opskit.explain(h, "etl", task="geocode").sentence.startswith("Failed 10 min")


def test_a_run_that_was_triggered_for_later_is_not_said_to_be_going():
    h = Scenario().dag().run("13:00", state="queued", started_at=None, run_type="manual").history("10:00")
    assert opskit.explain(h, "etl").sentence == "Not due until 15 Jan 13:00 UTC."
