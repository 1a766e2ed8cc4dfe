"""A finished try's log is asked of Airflow once."""

from pathlib import Path

import pytest

import opskit
from opskit.cli import main
from opskit.diagnosis import Log
from opskit.history.logs import Logs, TryKey
from opskit.store import Store
from opskit.store.logs import StoredLogs
from opskit.support.errors import NotFoundError, SourceError
from tests.helpers.scenario import at, minutes

KEY, ENDED = TryKey("etl", "run/1", "load", -1, 1), at("02:00")
FAILED = Log("Traceback", "KeyError: 'é'", category="data")


class Airflow:
    def __init__(self, answer):
        self.answer, self.asked = answer, 0

    def log(self, key):
        self.asked += 1
        if isinstance(self.answer, Exception):
            raise self.answer
        return self.answer


@pytest.fixture
def ask(monkeypatch, tmp_path):
    """Asks as a new process would, so many minutes after the try ended."""

    def ask(airflow, after, ended_at=ENDED, has_ended=True):
        monkeypatch.setattr("opskit.store.logs.now", lambda: ended_at + minutes(after))
        return Logs(airflow, cache=StoredLogs(str(tmp_path))).get(KEY, has_ended=has_ended, ended_at=ended_at)

    return ask


@pytest.mark.slow
def test_no_command_reads_a_log_that_another_has(serve, monkeypatch):
    fake = serve()
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    monkeypatch.setenv("OPSKIT_STORE", "store")
    for command in (["check", "--dry-run"], ["status"], ["check", "--dry-run"]):
        main(command)
    h = opskit.load()
    [failed] = h.attempts.query("task_id == 'country'").itertuples()
    with Store("store")._delta_store.writing():
        log = h.log(failed.dag_id, failed.run_id, failed.task_id)
    asked = [(r.path, str(r.arguments)) for r in fake.requests if "/logs/" in r.path]
    assert len(asked) == len(set(asked)) > 1
    fake.stop()
    assert log.exception.startswith("ValueError")
    assert opskit.load("store").log(failed.dag_id, failed.run_id, failed.task_id) == log


def test_a_try_made_again_under_the_same_key_has_its_own_log(ask):
    assert ask(Airflow(FAILED), 0) == ask(None, 10**6) == FAILED
    assert ask(Airflow(Log("again")), 5, ENDED + minutes(1)) == Log("again")


@pytest.mark.parametrize("answer", [Log(problem="gone"), NotFoundError("gone")])
def test_a_missing_log_is_asked_for_ever_more_rarely_and_found_if_it_comes(ask, answer):
    airflow = Airflow(answer)
    assert {ask(airflow, minute).problem for minute in range(1, 200)} == {"gone"}
    assert airflow.asked == 8
    assert ask(Airflow(FAILED), 256) == FAILED


def test_a_log_that_may_have_been_unfinished_is_read_again(ask):
    ask(Airflow(Log("so far")), 0.01)
    ask(Airflow(Log("still running", "OSError")), 1, has_ended=False)
    assert ask(Airflow(FAILED), 1) == FAILED


def test_an_outage_is_not_taken_for_a_missing_log(ask):
    assert ask(Airflow(SourceError("503")), 100).problem == "503"
    assert ask(Airflow(FAILED), 101) == FAILED


def test_a_damaged_log_is_replaced(ask):
    ask(Airflow(FAILED), 5)
    [file] = Path("opskit_logs").rglob("*.json")
    for content in (file.read_bytes()[:20], b"", b"[]"):
        file.write_bytes(content)
        assert ask(Airflow(FAILED), 6) == ask(None, 7) == FAILED


def test_a_store_that_takes_no_logs_does_no_harm(ask):
    Path("opskit_logs").write_text("in the way")
    assert ask(Airflow(FAILED), 5) == FAILED
