"""What an incident says of an edit to the code, and what it then advises."""

import pytest

import opskit
from opskit.diagnosis import Log
from opskit.history.logs import Logs
from tests.helpers.scenario import Scenario, at

MEND = "Each of the 2 tries since the code changed has failed. Mend the code or roll it back first, and then re-run."


def incident(*edits, dags=("etl",), error="KeyError: 'customer_id'", bundle_version=None, now="09:00"):
    """The task passed at 06:00, and failed at 07:00 and 08:00. Each edit is a time and any other columns."""

    class Remote:
        def log(self, key):
            return Log("", error)

    s = Scenario()
    for dag_id in dags:
        s.dag(dag_id).simple_run("06:00").simple_run("07:00", state="failed").simple_run("08:00", state="failed")
    s.runs[-1]["bundle_version"] = bundle_version
    usual = {"dag_id": "etl", "is_certain": True, "task_ids": ["load"], "diff": "+ a line"}
    rows = [usual | {"changed_at": at(time)} | more for time, more in edits]
    h = s.history("09:00", code_changes=rows).relabelled(logs=Logs(Remote()))
    [row] = opskit.incidents(h.at(now)).fillna({"changed": "", "advice": ""}).itertuples()
    return row


@pytest.mark.parametrize(
    ("edit", "changed", "advice"),
    [
        (("06:30", {}), "the code of load was edited 15 Jan 06:30 UTC, after the last good run", MEND),
        (("06:30", {"task_ids": None}), "the code of the DAG was edited 15 Jan 06:30 UTC, after the", MEND),
        (("06:30", {"task_ids": ["extract"]}), "the code of extract was edited", ""),
        (("06:30", {"is_certain": False, "diff": None}), "its file was saved 15 Jan 06:30 UTC, after the", ""),
        (("07:01", {"unchanged_at": at("06:11")}), "the code of load was edited between 15 Jan 06:11 UTC and", MEND),
        (("07:01", {"unchanged_at": at("05:00")}), "the code of load was edited between", ""),
        (("05:30", {}), "", ""),
        (("07:30", {}), "", ""),
    ],
)
def test_an_edit_between_the_good_run_and_the_bad(edit, changed, advice):
    row = incident(edit)
    assert row.changed.startswith(changed)
    assert (bool(row.changed), row.advice) == (bool(changed), advice)


def test_an_edit_since_the_last_try_may_have_mended_it():
    assert incident(("06:30", {}), ("08:30", {})).advice.startswith("The code has changed since the last try")


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ('OperationalError: password authentication failed for user "etl"', "Fix the credentials"),
        ("Connection refused by db.example.com port 5432", "Check that the other system is up"),
        ("KeyError: 'customer_id'", "The one try since the code changed has failed."),
    ],
)
def test_one_failure_that_may_be_another_systems_is_not_blamed_on_an_edit(error, advice):
    assert incident(("06:30", {}), error=error, now="07:30").advice.startswith(advice)
    assert incident(("06:30", {}), error=error).advice == MEND


def test_an_outage_is_not_blamed_on_one_dags_edit():
    row = incident(("06:30", {}), dags=("etl", "other"), error="Connection refused by db.example.com port 5432")
    assert row.advice.startswith("Check that the other system is up")


def test_a_versioned_bundle_is_spoken_of_where_the_code_may_need_a_fix():
    assert incident(("06:30", {}), ("08:30", {}), bundle_version="9f2c1ab").advice.endswith("latest bundle version.")
    assert "bundle" not in incident(error="Connection refused", bundle_version="9f2c1ab").advice


@pytest.mark.parametrize(
    ("error", "advice"),
    [
        ("Process terminated by signal 9 (SIGKILL)", "Its log does not say what killed it."),
        ("Bash command failed. The command returned a non-zero exit code 137.", "Its log does not say what killed it."),
        ("Pod failed: OOMKilled. exit code 137", "First free or raise the memory"),
    ],
)
def test_a_kill_is_put_down_to_memory_only_where_the_log_says_so(error, advice):
    assert incident(error=error).advice.startswith(advice)
