"""One incident for one cause."""

import pytest

import opskit
from opskit.alerts.alert import incident_alerts
from opskit.analysis.evidence import Evidence
from opskit.answers.troubles import situation_of
from opskit.diagnosis import Log
from opskit.history.logs import Logs
from tests.helpers.scenario import Scenario, at, minutes

DOWN = 'OperationalError: connection to server at "warehouse", port 5432 failed: Connection refused'


class Remote:
    def __init__(self, error_of):
        self.error_of, self.asked = error_of, []

    def log(self, key):
        self.asked.append(key)
        return Log("...", self.error_of(key))


def with_errors(h, error_of):
    return h.relabelled(logs=Logs(Remote(error_of)))


def outage(now, dags=120):
    """Four tasks of every DAG fail at 02:00. Every third DAG then recovers, and every tenth has a fault of its own."""
    s, names = Scenario(), ["a", "b", "c", "d"]
    for number in range(dags):
        s.dag(f"dag{number:03}", None, *names, "own")
        for due, failing in (("01:00", []), ("02:00", names), ("03:00", ["own"] * (number % 10 == 0))):
            if due != "03:00" or number % 3 == 0:
                end = at(due) + minutes(1 + number / 20)
                s.run(due, end, "failed" if failing else "success")
                for name in [*names, "own"]:
                    s.task(name, due, end, "failed" if name in failing else "success")
    return with_errors(
        s.history(now), lambda key: f"KeyError: '{'x' * (int(key.dag_id[3:]) + 1)}'" if key.task_id == "own" else DOWN
    )


@pytest.mark.slow
def test_an_outage_is_one_incident_that_leads_with_its_error_for_about_one_log_a_dag():
    h = outage("04:00")
    first, *unrelated = opskit.incidents(h).sort_values("since").itertuples()
    assert (first.dag_id, first.exception, first.category, len(first.dags)) == ("dag000", DOWN, "connection", 120)
    assert "The logs of 120 of these 480 tasks were read" in first.summary
    assert [(one.task_id, len(one.dags)) for one in unrelated] == [("own", 1)] * 4
    assert len(h.logs.remote.asked) == 124
    titles = [topic.message.title for topic in incident_alerts(situation_of(Evidence(h), h.as_of))]
    assert f"dag000.a and 479 more tasks failed: {DOWN}" in titles


def test_different_true_causes_are_different_incidents_with_their_own_advice():
    errors = ["ModuleNotFoundError: No module named 'sklearn'", "PermissionError: [Errno 13] Permission denied: '/x'"]
    s = Scenario().dag("0").simple_run("02:00", state="failed").dag("1").simple_run("02:01", state="failed")
    found = opskit.incidents(with_errors(s.history("03:00"), lambda key: errors[int(key.dag_id)])).sort_values("dag_id")
    assert list(found.category) == ["code", "credentials"]
    assert found.advice.str.contains("a re-run alone will fail again").all()


def test_mapped_copies_are_counted_and_each_distinct_error_is_given():
    errors = {0: "KeyError: 'region'", 2: "KeyError: 'region'", 3: "ValueError: negative price"}
    s = Scenario().dag().run("02:00", "02:10", "failed")
    for index in range(5):
        s.task("load", "02:00", "02:10", "failed" if index in errors else "success", map_index=index)
    summary = opskit.incidents(with_errors(s.history("03:00"), lambda key: errors[key.map_index])).summary.item()
    assert summary == (
        "etl: load failed in 3 of its 5 copies. KeyError: 'region'. "
        "That is the error of copies 0, 2. In copy 3: ValueError: negative price."
    )


@pytest.mark.parametrize(("latest", "is_told"), [("KeyError: 'region'", False), ("OSError: disk quota exceeded", True)])
def test_an_error_that_has_changed_since_the_first_failure_is_told(latest, is_told):
    s = Scenario().dag().simple_run("01:00", state="failed").simple_run("02:00", state="failed")
    h = with_errors(s.history("03:00"), lambda key: latest if "02:00" in key.run_id else "KeyError: 'region'")
    assert (f"The latest run has another error: {latest}" in opskit.incidents(h).summary.item()) == is_told
