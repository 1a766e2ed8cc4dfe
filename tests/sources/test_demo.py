import pandas as pd
import pytest

import opskit
from opskit.history.schema import INSTANCE_KEY
from opskit.sources import demo
from tests.helpers.scenario import at, minutes


def test_it_is_sixty_days_up_to_now_and_says_that_it_is_a_demo():
    h = opskit.load("demo")
    assert len(h.dags) == 25
    assert h.as_of - h.runs.due_at.min() >= pd.Timedelta(days=60)
    assert abs(pd.Timestamp.now("UTC") - h.as_of) < minutes(5)
    assert "demo" in repr(h)


def test_nothing_falls_back_to_it():
    with pytest.raises(opskit.OpskitError, match="No source is set"):
        opskit.load()


def test_it_is_seeded(company):
    assert demo.history(company.as_of).attempts.equals(company.attempts)


def test_dependencies_hold(company):
    instances = company.task_instances
    pairs = company.attempts.merge(company.edges[company.edges.kind == "task"]).merge(
        instances.rename(columns={"task_id": "upstream_task_id"}),
        on=["dag_id", "run_id", "upstream_task_id"],
        suffixes=("", "_up"),
    )
    assert len(pairs) > 10_000
    assert (pairs.queued_at >= pairs.ended_at_up).all()


def test_pools_hold_and_one_fills(company):
    peaks = {}
    for pool, tries in company.attempts.groupby("pool"):
        changes = pd.concat([pd.Series(-1, tries.ended_at.dropna()), pd.Series(1, tries.queued_at)])
        peaks[pool] = changes.sort_index(kind="stable").cumsum().max()
    assert (peaks["warehouse"], peaks["gpu"]) == (4, 1)


def test_retries_hold(company):
    tries = company.attempts
    before = tries.groupby(INSTANCE_KEY)[["state", "ended_at"]].shift()
    retried = tries.try_number > 1
    assert (before.state[retried] == "failed").all()
    assert (tries.queued_at - before.ended_at)[retried].min() >= minutes(3)
    assert (tries.try_number <= tries.max_tries + 1).all()


@pytest.mark.slow
@pytest.mark.parametrize("now", ["2026-03-18 00:00", "2026-07-04 05:01", "2026-11-29 23:59"])
def test_the_trouble_is_there_at_any_hour(now):
    h = demo.history(at(now))
    found = opskit.findings(h)
    assert (h.runs.state == "running").any()
    assert set(zip(found.kind, found.dag_id, strict=True)) >= {
        ("failed", "orders_etl"),
        ("failed", "supplier_prices"),
        ("hidden_failure", "customer_profiles"),
        ("sla_miss", "fx_rates"),
        ("sla_miss", "returns_report"),
    }
