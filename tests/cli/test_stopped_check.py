"""`status` and the daily report notice that nothing is being alerted."""

import pandas as pd
import pytest

import opskit
from opskit.cli import main
from tests.helpers.airflow_db import AirflowDb, ago

CHECK = ["check", "--to", "ops@example.com"]


@pytest.fixture
def wait(monkeypatch, mailbox):
    """Gives a function that moves the clock on, over a healthy Airflow."""
    db = AirflowDb().dag()
    db.run(ago(1))
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    clock = [ago(0)]
    monkeypatch.setattr(pd.Timestamp, "now", lambda tz=None: clock[-1])
    return lambda minutes: clock.append(clock[-1] + pd.Timedelta(minutes=minutes))


@pytest.mark.slow
def test_a_check_that_has_stopped_is_said_and_is_no_alert_of_its_own(wait, mailbox, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_STORE", "store")
    assert main(["status"]) == 0  # no check has used the store
    assert main(CHECK) == 0
    wait(70)  # an hourly one that is slow
    assert main(["status"]) == 0
    wait(10)
    capsys.readouterr()
    assert main(["status"]) == 2
    said = capsys.readouterr().out
    assert "opskit check has stopped" in said and "Start it again" in said and "healthy" not in said
    report = opskit.Report.daily()
    assert report.verdict.level == "unknown"
    assert report.findings.summary.str.startswith("opskit check has stopped").tolist() == [True]
    assert (main(CHECK), main(["status"]), mailbox.messages) == (0, 0, [])


def test_with_no_store_set_a_single_check_was_only_a_trial(wait):
    for expected in (0, 2):
        assert main(CHECK) == 0
        wait(80)
        assert main(["status"]) == expected
