"""An argument of the wrong type is named, and gives no traceback."""

import pytest

import opskit
from tests.helpers.scenario import Scenario


@pytest.fixture(scope="module")
def h():
    return Scenario().dag().simple_run("05:00").simple_run("06:00").history("07:00")


@pytest.mark.parametrize("name", [*(name for name in opskit.__all__ if name.startswith("plot_")), "Report"])
def test_a_table_is_no_history(h, name):
    of_one_dag = ["etl"] if name in ("plot_durations", "plot_gantt", "plot_graph", "plot_grid") else []
    with pytest.raises(opskit.OpskitError, match=r"must be a History from opskit\.load\(\), not DataFrame"):
        getattr(opskit, name)(h.runs, *of_one_dag)


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda h: opskit.plot_usage(h, ["default_pool"]), "Did you mean 'default_pool'"),
        (lambda h: opskit.explain(h, "etl", ["scheduled__01-15T05:00"]), "Did you mean 'scheduled__01-15T05:00'"),
        (lambda h: opskit.plot_gantt(h, "etl", h.runs.run_id.tail(1)), "etl has no run"),
        (lambda h: opskit.explain(h, "etl", task=["load"]), "Did you mean 'load'"),
        (lambda h: opskit.plot_grid(h, "etl", runs="10"), "runs must be a whole number"),
        (lambda h: opskit.review(h, days="7d"), "days must be a number"),
        (lambda h: opskit.review(h).fixes("3"), "most must be a whole number"),
        (lambda h: opskit.review(h).fixes(-1), "most must be a whole number"),
        (lambda h: opskit.review(h).deadlines("95%"), "share must be above 0"),
    ],
)
def test_a_wrong_type_is_named(h, call, error):
    with pytest.raises(opskit.OpskitError, match=error):
        call(h)


def test_a_review_is_no_longer_than_its_history(h):
    assert opskit.review(h, days=float("inf")).since == h.coverage.since
