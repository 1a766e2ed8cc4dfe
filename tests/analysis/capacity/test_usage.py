import numpy as np
import pandas as pd
import pytest

import opskit
from opskit.plots.usage import quietest_hours
from tests.helpers.busy_day import HOUR, BusyDay
from tests.helpers.pages import alerts, choose, shown
from tests.helpers.scenario import Scenario, at


def crowded(zone="UTC"):
    """A pool of two slots, held by two teams while a third waits for half an hour."""
    s = Scenario()
    s.dag("big", owner="red", tags=["a", "b"]).define("load", retries=1).run("23:00", "2026-01-16 01:00")
    s.task("load", "23:00", "23:30", "failed").task("load", "23:30", "2026-01-16 01:00")
    s.dag("poller", owner="blue").define("load", operator="FileSensor").simple_run("23:00", 60)
    s.dag("small", owner="green, blue").run("23:30", "2026-01-16 00:15").task(
        "load", "2026-01-16 00:00", "2026-01-16 00:15"
    )
    s.dag("away", owner="blue").define("load", operator="FileSensor").run("20:00").task(
        "load", "20:00", state="deferred"
    )
    return s.history("2026-01-16 02:00", "12:00", zone, pools=[{"pool": "default_pool", "slots": 2}])


def test_each_team_has_its_hours_its_waste_and_its_part_in_the_waiting():
    table = opskit.usage(crowded(), price=2).set_index("owner").round(3)
    assert table.to_dict("list") == {
        "slot_hours": [2, 1, 0.25],
        "share": [0.615, 0.308, 0.077],
        "failed_share": [0.25, 0, 0],
        "sensor_share": [0, 1, 0],
        "waiting_hours": [0, 0, 0.5],
        "waiting_caused_hours": [0.25, 0.25, 0],
        "peak_slots": [1, 1, 1],
        "cost": [4, 2, 0.5],
    }
    assert list(table.index) == ["red", "blue", "green, blue"]


@pytest.mark.parametrize(("zone", "hours"), [("UTC", [2, 1.25]), ("Asia/Kolkata", [3.25])])
def test_days_are_cut_at_local_midnight(zone, hours):
    table = opskit.usage(crowded(zone), None, "day")
    assert (list(table.slot_hours), set(table.period.dt.hour), table.peak_slots.max()) == (hours, {0}, 2)


def test_a_dag_counts_under_each_of_its_tags():
    assert dict(opskit.usage(crowded(), "tag")[["tag", "slot_hours"]].to_numpy()) == {"a": 2, "b": 2, "(none)": 1.25}


@pytest.mark.parametrize("seed", [0, *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(1, 10))])
def test_every_grouping_adds_up_to_the_spans(seed):
    h = BusyDay(seed).history(5 * HOUR)
    spans = opskit.spans(h)
    hours = (spans.until.fillna(h.as_of) - spans.since.clip(lower=h.coverage.since)).clip(lower=pd.Timedelta(0))
    whole = (hours * spans.slots).sum() / pd.Timedelta(hours=1)
    for by, every in ((None, None), ("task", "2h"), (["owner", "pool", "queue"], "week"), ("dag_id", "month")):
        table = opskit.usage(h, by, every)
        assert table.slot_hours.sum() == pytest.approx(whole)
        assert table.waiting_caused_hours.sum() <= table.waiting_hours.sum() + 1e-9


@pytest.mark.parametrize(
    ("arguments", "error"),
    [
        ({"by": "ownr"}, "Did you mean 'owner'"),
        ({"every": "fortnight"}, "every must be"),
        ({"every": "1M"}, "months or minutes"),
        ({"every": "1s"}, "over 10,000 periods"),
        ({"price": "5"}, "price must be a number"),
    ],
)
def test_bad_arguments_are_named(arguments, error):
    with pytest.raises(opskit.OpskitError, match=error):
        opskit.usage(crowded(), **arguments)


def test_a_history_with_no_run_has_no_usage():
    h = Scenario().dag().history("03:00")
    assert opskit.usage(h, ["tag", "task"], "day").empty
    assert "No task held a slot" in opskit.plot_usage(h).layout.annotations[0].text


def test_the_chart_has_the_load_the_size_and_the_quietest_hours():
    figure = opskit.plot_usage(crowded())
    peak, mean, size = figure.data
    thursday_at_23 = 3 * 24 + 23
    assert (peak.y[thursday_at_23], mean.y[thursday_at_23], size.y[0]) == (2, 2, 2)
    assert np.isnan(mean.y[0])
    assert figure.layout.annotations[0].text == "<b>default_pool</b> · 2 slots · quietest 12:00 to 23:00"


def two_runs():
    s = Scenario().dag("etl", None, "extract >> load")
    s.run("01:00", "01:20", run_id="quick").task("extract", "01:00", "01:10").task("load", "01:10", "01:20")
    s.run("02:00", "02:50", run_id="slow").task("extract", "02:00", "02:10").task("load", "02:10", "02:50")
    return s.history("03:00")


def test_a_run_is_compared_with_the_one_that_is_named():
    h = two_runs()
    assert (
        str(opskit.explain(h, "etl", compare="quick")) == "30 min later than quick: 30 min of slower work, mostly load."
    )
    [other] = (trace for trace in opskit.plot_gantt(h, "etl", compare="quick").data if trace.name == "quick")
    assert list(other.x) == [600_000, 600_000]
    for wrong in ("quik", "slow", 3):
        with pytest.raises(opskit.OpskitError):
            opskit.plot_gantt(h, "etl", compare=wrong)


@pytest.mark.slow
def test_the_review_shows_capacity_what_changed_and_how_big_a_pool_should_be(company):
    explorer = opskit.explore_review(company)
    assert "kept others waiting" in shown(choose(explorer, tab="Capacity", usage_by="task_id"))
    at_the_slowdown = company.format(at("2026-03-12 00:00"))
    assert "recommendations.build_features" in shown(
        choose(explorer, tab="Before and after", changed_at=at_the_slowdown)
    )
    choose(explorer, tab="What if", name="warehouse")
    assert "nothing is gained" in shown(choose(explorer, tries_sizes=True)) and not alerts(explorer)


def test_the_quietest_hours_are_empty_ones_before_a_longer_stretch_of_light_use():
    day = [10] * 4 + [0.5] * 8 + [10] * 4 + [0] * 4 + [10] * 4
    assert quietest_hours(pd.Series(day * 7)) == "16:00 to 20:00"


def test_a_task_that_never_got_as_far_as_a_slot_has_no_usage():
    h = Scenario().dag().run("06:00").task("load").history("10:00")
    assert opskit.usage(h).empty
    assert opskit.plot_usage(h).layout.annotations[0].text == "No task held a slot in the window."


def test_an_hour_that_the_window_cuts_has_its_whole_load():
    h = Scenario().dag().run("2026-01-08 00:00").task("load", "2026-01-08 00:00").history("10:20", "2026-01-08 10:20")
    [average] = opskit.plot_usage(h).select_traces({"name": "on average"})
    assert list(average.y) == pytest.approx([1] * 168)


def test_a_team_that_only_waited_has_no_share_even_if_nobody_held_a_slot():
    s = Scenario().dag().run("06:00").task("load", state="scheduled", pool="closed")
    table = opskit.usage(s.history("10:00", pools=[{"pool": "closed", "slots": 0}]))
    assert table[["share", "waiting_hours"]].to_numpy().tolist() == [[0, 4]]
