"""What must hold between opskit's answers on any history, tried on seeded busy days."""

import re
from collections import Counter
from functools import cache
from random import Random

import pandas as pd
import pytest

import opskit
from opskit.history.frames import isin
from opskit.history.schema import INSTANCE_KEY, RUN_KEY
from tests.helpers.busy_day import HOUR, HOURS, POOL_SLOTS, BusyDay, moment
from tests.helpers.scenario import minutes

QUICK = (0, 1, 9)
SEEDS = [pytest.param(seed, marks=[] if seed in QUICK else [pytest.mark.slow]) for seed in range(40)]
every_seed = pytest.mark.parametrize("seed", SEEDS)
STARTED = ["running", "sensing", "deferred"]
SECOND = pd.Timedelta(seconds=1)


@cache
def day(seed):
    return BusyDay(seed).history(Random(seed).randrange(4 * HOUR, HOURS * HOUR))


@cache
def spans_of(seed):
    spans = opskit.spans(day(seed))
    return spans.assign(end=spans.until.fillna(day(seed).as_of)).eval("length = end - since")


@every_seed
def test_spans_cover_each_life_with_no_hole_or_overlap(seed):
    h, spans = day(seed), spans_of(seed)
    lives = spans.groupby(INSTANCE_KEY, dropna=False)
    assert (lives.end.shift().dropna() == spans.since[lives.cumcount() > 0]).all()
    ends = lives.agg(since=("since", "first"), until=("until", lambda until: until.iloc[-1])).reset_index()
    of_runs = ends[ends.task_id.isna()].merge(h.runs, on=RUN_KEY, how="right")
    assert (of_runs.since == of_runs.due_at).all()
    assert of_runs.until.equals(of_runs.ended_at)
    of_tasks = ends.merge(h.task_instances, on=INSTANCE_KEY, how="right").merge(h.runs[[*RUN_KEY, "due_at"]])
    assert (of_tasks.since == of_tasks.due_at).all()
    assert of_tasks.until.equals(of_tasks.ended_at.where(of_tasks.state.isin(["success", "failed", "upstream_failed"])))


@every_seed
def test_spans_say_what_the_scheduler_really_did(seed):
    h, spans = day(seed), spans_of(seed)
    tried = h.attempts.ended_at.fillna(h.as_of) - h.attempts.started_at
    assert spans.length[spans.phase.isin(STARTED)].sum() == tried.sum()
    assert spans.length[spans.phase == "running"].sum() == tried[h.attempts.operator == "PythonOperator"].sum()
    assert not (spans.reason == "unknown").any()
    held = spans[(spans.pool == "p") & (spans.slots > 0)]
    for wait in spans[spans.reason == "pool"].itertuples():
        during = held[(held.since <= wait.since) & (held.end >= wait.since + SECOND)]
        assert during.slots.sum() == POOL_SLOTS or wait.since == h.as_of
        assert {f"{one.dag_id}.{one.task_id}" for one in during.itertuples()} <= set(wait.held_by)


@every_seed
def test_waits_are_the_spans_that_have_a_reason(seed):
    waits, spans = opskit.waits(day(seed)), spans_of(seed)
    columns = [*INSTANCE_KEY, "since", "until", "reason"]

    def rows(table):
        return Counter(map(str, table[columns].astype(object).itertuples(index=False)))

    assert rows(waits) == rows(spans[spans.reason.notna()])


def some_runs(seed):
    """The two runs that waited longest, and the last."""
    longest = spans_of(seed).dropna(subset="reason").groupby(RUN_KEY).length.sum().nlargest(2)
    return {*longest.index, tuple(day(seed).runs[RUN_KEY].iloc[-1])}


@every_seed
def test_explain_counts_only_the_spans_on_its_path(seed):
    h, spans = day(seed), spans_of(seed)
    names = {"sensor_wait": "sensing", "work": "running", "failed_tries": "running", "queue": "queued"}
    names |= {"cleared_wait": "until_cleared", "late_start": "due"}
    for dag_id, run_id in some_runs(seed):
        answer, own = opskit.explain(h, dag_id, run_id), spans[(spans.dag_id == dag_id) & (spans.run_id == run_id)]
        assert answer.breakdown.time.sum() == own.length[own.task_id.isna()].sum()
        for stretch in answer.stretches.itertuples():
            of_task = own[own.task_id == stretch.task_id] if pd.notna(stretch.task_id) else own[own.task_id.isna()]
            around = of_task[(of_task.since <= stretch.start) & (of_task.end >= stretch.end)]
            fitting = (
                {"ready", "active"} if stretch.cause == "scheduling" else {names.get(stretch.cause, stretch.cause)}
            )
            assert fitting & {*around.phase, *around.reason}, stretch


@every_seed
def test_the_gantt_draws_the_spans(seed):
    h, spans = day(seed), spans_of(seed)
    for dag_id, run_id in some_runs(seed):
        own, drawn = spans[(spans.dag_id == dag_id) & (spans.run_id == run_id)], Counter()
        for trace in opskit.plot_gantt(h, dag_id, run_id, compare=False).data:
            if trace.type == "bar":
                drawn[trace.name] += round(sum(trace.x) / 1000)
        labelled = own.reason.notna() & ~own.reason.isin(["worker", "retry"])
        assert drawn["waiting"] == own.length[labelled].sum() / SECOND
        assert drawn["queued"] == own.length[own.phase == "queued"].sum() / SECOND
        assert drawn["waiting to retry"] == own.length[own.phase == "retry_wait"].sum() / SECOND
        assert (
            drawn["success"] + drawn["failed"] + drawn["running"] >= own.length[own.phase == "running"].sum() / SECOND
        )


@every_seed
def test_the_report_the_trend_the_review_and_the_findings_count_the_same_runs(seed):
    h, played = day(seed), BusyDay(seed).play((day(seed).as_of - moment(0)) // SECOND)

    def has_failed(run):
        return run.state == "failed" or (run.cleared_at is not None and run.queued > run.due)

    ended = [run for run in played.runs if run.ended or has_failed(run)]
    failed = sum(map(has_failed, ended))
    report = opskit.Report(h)
    report.add_failures()
    assert re.search(
        f"{len(ended)} runs ended in this period, of which {failed} failed", report.publish().page.read_text()
    )
    assert f"{failed} of {len(ended)} runs" in opskit.plot_trend(h).layout.title.text
    review = opskit.review(h, days=1).reliability("dag_id")
    assert (review.runs - review.missing + review.manual_runs + review.backfills).sum() == len(ended)
    told = set(opskit.findings(h).query("kind == 'failed'").dag_id)
    assert {run.dag_id for run in ended if has_failed(run)} <= told


@every_seed
def test_what_if_with_nothing_changed_moves_nothing(seed):
    h = day(seed)
    for then in (opskit.what_if(h), opskit.what_if(h, pools={"p": POOL_SLOTS})):
        for name in ("runs", "task_instances", "attempts"):
            pd.testing.assert_frame_equal(getattr(h, name), getattr(then, name))


@every_seed
def test_a_backfill_or_an_unrelated_dag_changes_no_finding_about_the_regular_runs(seed):
    def findings(h):
        found = opskit.findings(h, opskit.Sla("dag*", finish_within="40 min"))
        return (
            found.loc[found.dag_id != "stranger", ["key", "severity", "status", "since", "summary"]].to_numpy().tolist()
        )

    busy, until = BusyDay(seed), (day(seed).as_of - moment(0)) // SECOND
    s = busy.scenario(until)
    s.dags.append(s.dags.pop(1))
    for hour in range(3):
        start = moment(hour * HOUR + 1)
        s.run(start, start + minutes(50), run_type="backfill", logical_date=start - minutes(60 * 24 * 30))
        for task in busy.dags["dag1"]:
            s.task(task.name, start, start + minutes(50))
    s.dag("stranger", "0 * * * *").simple_run(moment(0), state="failed").run(moment(HOUR)).task("load", moment(HOUR))
    assert findings(busy.history(until, s)) == findings(day(seed))


@every_seed
def test_a_replay_equals_a_load_made_then(seed):
    h, chance = day(seed), Random(seed)
    for second in chance.sample(range(HOUR, 4 * HOUR), 3):
        replayed, loaded = h.at(moment(second)), BusyDay(seed).history(second)
        erased = erased_by_a_later_clear(loaded, h)
        assert states(without(replayed.runs, erased), RUN_KEY) == states(without(loaded.runs, erased), RUN_KEY), second
        # What a try did between its start and its end is not kept, nor when a mapped task was expanded.
        away = {"deferred": "running", "up_for_reschedule": "running"}
        assert states(replayed.attempts, [*INSTANCE_KEY, "try_number"], away) == states(
            loaded.attempts, [*INSTANCE_KEY, "try_number"], away
        )


def erased_by_a_later_clear(then, later):
    """A clear overwrites a run's own times, and no try shows that it was queued, or kept open by a pause."""
    runs = then.runs.merge(later.runs[[*RUN_KEY, "queued_at"]], on=RUN_KEY, suffixes=("", "_later"))
    is_held = (runs.state == "running") & runs.dag_id.isin(then.dags.dag_id[then.dags.is_paused])
    return runs[(runs.queued_at_later > then.as_of) & ((runs.state == "queued") | is_held)]


def without(runs, others):
    return runs[~isin(runs, others, RUN_KEY)]


def states(table, key, alike=None):
    return {row[:-1]: (alike or {}).get(row[-1], row[-1]) for row in table[[*key, "state"]].itertuples(index=False)}
