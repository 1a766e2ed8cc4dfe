"""`check` while its store is full, read-only or damaged."""

import errno
import os
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from opskit.alerts import local_copy
from opskit.alerts.check import check
from opskit.alerts.state_store import AlertStateStore
from opskit.cli import main
from opskit.config import read_settings
from opskit.store import delta
from tests.helpers.airflow_db import AirflowDb, ago
from tests.helpers.mailbox import part


def refuse(*arguments, **options):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


@contextmanager
def replaced(owner, name):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, refuse)
        yield


@contextmanager
def really_full():
    with pytest.raises(OSError, match="No space"):
        Path("disk/filler").write_bytes(bytes(9_000_000))
    yield
    Path("disk/filler").unlink()


@contextmanager
def really_read_only():
    subprocess.run(["mount", "-o", "remount,ro", Path("disk").resolve()], check=True)
    yield
    subprocess.run(["mount", "-o", "remount,rw", Path("disk").resolve()], check=True)


@contextmanager
def read_only():
    with replaced(delta.DeltaStore, "_set_aside_unless"):  # the first step of every write
        yield


@contextmanager
def no_local_copy():
    with replaced(local_copy, "write_whole"):
        yield


SIMULATED = {"full": lambda: replaced(delta, "_overwrite"), "read-only": read_only}
REAL = {"really full": really_full, "really read-only": really_read_only}


@pytest.fixture(params=[*SIMULATED, *(pytest.param(name, marks=[pytest.mark.live, pytest.mark.slow]) for name in REAL)])
def unwritable(request, tmp_path):
    if request.param in SIMULATED:
        yield SIMULATED[request.param]
        return
    (disk := tmp_path / "disk").mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=8m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("this account cannot mount a small file system")
    yield REAL[request.param]
    subprocess.run(["umount", disk], check=True)


@pytest.fixture
def db(monkeypatch, mailbox):
    db = AirflowDb().dag().dag("other")
    db.run(ago(3), "failed")
    db.run(ago(3), dag_id="other")
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    monkeypatch.setenv("OPSKIT_STORE", "disk/store")
    monkeypatch.setenv("OPSKIT_RECIPIENTS", "ops@example.com")
    return db


def poll(state_store=None):
    checked = check(read_settings(), state_store=state_store)
    sent, problems = checked.sent, checked.problems
    return [(one.message.state, one.message.title.split(".")[0].split()[0]) for one in sent], bool(problems)


def test_from_cron_it_repeats_nothing(db, unwritable):
    assert poll() == ([("New", "etl")], False)
    db.run(ago(0.17), "failed", "other")
    with unwritable():
        sent, _ = poll()
        assert (len(sent), ("New", "other") in sent) == (2, True)  # the other is about the store
        assert poll() == ([], True)
        db.run(ago(0.168))
        assert [poll(), poll()] == [([("Recovered", "etl")], True), ([], True)]
    sent, has_problems = poll()
    assert ([state for state, _ in sent], has_problems, poll()) == (["Recovered"], False, ([], False))


def test_nor_does_it_when_the_default_store_and_all_beside_it_cannot_be_written(db, monkeypatch, tmp_path):
    monkeypatch.delenv("OPSKIT_STORE")
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    Path(os.environ["XDG_STATE_HOME"]).write_text("not a folder")
    assert ("New", "etl") in poll()[0]
    assert poll() == ([], True)


def test_what_another_machine_has_stored_since_counts_for_more_than_the_local_copy(db, monkeypatch):
    poll()
    db.run(ago(0.17), "failed", "other")
    with monkeypatch.context() as elsewhere:
        elsewhere.setenv("XDG_STATE_HOME", str(Path("elsewhere").resolve()))
        assert poll() == ([("New", "other")], False)
    assert poll() == ([], False)


def test_with_no_disk_at_all_it_sends_what_is_new_and_says_that_it_cannot_remember(db, unwritable, mailbox, capsys):
    assert main(["check"]) == 0
    db.run(ago(0.17), "failed", "other")
    with unwritable(), no_local_copy():
        assert main(["check"]) == 2
    assert "cannot remember" in capsys.readouterr().err
    assert [("other" in mail["Subject"], "cannot remember" in part(mail, "plain")) for mail in mailbox.messages] == [
        (False, False),
        (True, True),
    ]


@pytest.mark.slow
def test_a_process_that_keeps_checking_repeats_nothing_and_saves_its_memory_later(db, unwritable):
    state_store = AlertStateStore()
    with unwritable(), no_local_copy():
        assert [poll(state_store), poll(state_store)] == [([("New", "etl")], True), ([], True)]
    assert poll(state_store) == ([], False)
    db.run(ago(0.17), "failed", "other")
    with unwritable(), no_local_copy():
        assert poll(state_store) == ([("New", "other")], True)
        db.run(ago(0.168))
        assert poll(state_store) == ([("Recovered", "etl")], True)
    assert [poll(state_store), poll()] == [([], False)] * 2


def test_every_keeps_going_with_one_memory_though_it_cannot_even_print(db, mailbox, monkeypatch):
    pauses = []

    def pause(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            raise KeyboardInterrupt

    monkeypatch.setattr("opskit.cli.check.time", type("Clock", (), {"monotonic": float, "sleep": pause}))
    monkeypatch.setattr("opskit.cli.output.print", refuse, raising=False)
    with SIMULATED["full"](), no_local_copy():
        assert main(["check", "--every", "1m"]) == 130
    assert len(mailbox.messages) == 1


@pytest.mark.parametrize("files", ["*.parquet", "_delta_log/*.json", None])
def test_a_damaged_memory_is_set_aside_so_that_alerts_repeat_only_once(files, db, mailbox):
    poll()
    for file in Path("disk/store/opskit_alerts/opskit_manifest").glob(files or "none"):
        file.write_text("damage")
    shutil.rmtree(os.environ["XDG_STATE_HOME"])
    if not files:
        with delta.DeltaStore("disk/store/opskit_alerts", {}).writing() as transaction:
            transaction.publish({"threads": [{"members": 1}]})
    assert [poll(), poll()] == [([("New", "etl")], True), ([], False)]
    assert "memory was damaged" in part(mailbox.messages[-1], "plain")
    assert list(Path("disk/store/opskit_alerts").glob("damaged_*/opskit_manifest/*.parquet"))


def test_a_damaged_memory_goes_on_from_the_local_copy(db):
    poll()
    for file in Path("disk/store/opskit_alerts/opskit_manifest").glob("*.parquet"):
        file.write_text("damage")
    db.run(ago(0.168))
    assert poll() == ([("Recovered", "etl")], False)


@pytest.mark.parametrize("has_backup", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_store_that_is_restored_or_started_anew_leaves_no_page_open(db, has_backup):
    poll()
    shutil.copytree("disk/store", "backup")
    db.run(ago(0.17), "failed", "other")
    poll()
    shutil.rmtree("disk/store")
    if has_backup:
        shutil.copytree("backup", "disk/store")
    db.run(ago(0.168), "success", "other")
    assert poll() == ([("Recovered", "other")], False)


def test_damaged_history_is_told_once_and_hides_no_failure(db):
    poll()
    for beyond_mending in ("manifest", "spare"):
        shutil.rmtree(f"disk/store/opskit_{beyond_mending}")
    db.run(ago(0.17), "failed", "other")
    sent, has_problems = poll()
    assert (len(sent), ("New", "other") in sent, has_problems) == (2, True, True)
    assert poll() == ([], True)
