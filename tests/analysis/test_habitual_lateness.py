"""What a review and a report say of a DAG that waits an hour for its pool every day, and has since slowed."""

import pytest

import opskit
from tests.helpers.scenario import Scenario, at, minutes
from tests.helpers.status import status_of


def history(finish_within="45m"):
    """Its work took 10 minutes for eight days, and 20 for the last six. It also had a backfill and a manual run."""
    days = [at(f"2026-01-{day:02} 06:00") for day in range(2, 16)]
    s = Scenario().dag("hog", "0 6 * * *")
    for due in days:
        s.run(due, due + minutes(60)).task("load", due, due + minutes(60), pool="p")
    s.dag("etl", "0 6 * * *")
    for number, due in enumerate(days):
        end = due + minutes(70 if number < 8 else 80)
        s.run(due, end).task("load", due + minutes(60), end, pool="p")
    s.simple_run("2026-01-12 12:00", 300, run_type="backfill", logical_date="2025-11-01 06:00")
    s.simple_run("2026-01-13 12:00", 5, "failed", run_type="manual")
    h = s.history("09:00", "2026-01-02 00:00", pools=[{"pool": "p", "slots": 1}])
    return h.relabelled(slas=(opskit.Sla("etl", finish_within=finish_within),))


@pytest.mark.slow
def test_a_gain_counts_the_runs_and_deadlines_that_the_review_counts():
    review = opskit.review(history(), days=7)
    assert review.reliability("dag_id").set_index("dag_id").deadlines["etl"] == 7
    assert review.fixes().set_index("problem").gain.to_dict() == {
        "waits for a pool": "1 more slot in p would have saved 7 of 7 misses.",
        "slower": "Its earlier speed would have landed 6 runs 10 min earlier on average, and saved 0 of 6 misses.",
        "fails": "Passing first time would have landed 1 more run, and saved 0 of 7 misses.",
    }


@pytest.mark.parametrize(
    ("finish_within", "cause"), [("45m", "1 h waiting for pool p (held by hog)"), ("75m", "10 min of slower work")]
)
def test_a_slowdown_is_blamed_only_for_a_miss_that_it_explains(finish_within, cause):
    [item] = (text for text in status_of(history(finish_within))[1] if "late for 15 Jan" in text)
    assert cause in item
