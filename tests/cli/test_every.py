"""`check --every` as a service manager runs it."""

import re
import subprocess
import sys
from pathlib import Path

from opskit.cli import main
from tests.helpers.airflow_db import AirflowDb, ago


def test_it_logs_a_line_for_each_poll_and_ends_cleanly_on_sigterm(mailbox, monkeypatch):
    db = AirflowDb().dag()
    db.run(ago(3), "failed")
    monkeypatch.setenv("OPSKIT_SOURCE", db.path)
    command = [sys.executable, "-m", "opskit", "check", "--every", "1s", "--to", "ops@example.com"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        first, second = process.stderr.readline(), process.stderr.readline()
        process.terminate()
        sent, rest = process.communicate(timeout=60)
    assert re.fullmatch(r"\d{4}-\d\d-\d\dT[\d:]{8}Z Action needed: 1 .* · 1 message sent\n", first)
    assert second.endswith(" · 0 messages sent\n") and rest.endswith("Z stopped\n") and "Traceback" not in rest
    assert (process.returncode, len(sent.splitlines()), len(mailbox.messages)) == (0, 1, 1)


def test_settings_whose_file_is_deleted_stay_in_force(monkeypatch, capsys):
    sources = []

    def poll(watcher, every, seconds):
        sources.append(every[0].source)
        Path("opskit.toml").unlink(missing_ok=True)
        if len(sources) == 2:
            raise KeyboardInterrupt

    Path("opskit.toml").write_text('source = "https://airflow.example.com"')
    monkeypatch.setattr("opskit.cli.check.Watcher.poll", poll)
    main(["check", "--every", "0.01s", "--to", "ops@example.com"])
    assert sources == ["https://airflow.example.com"] * 2
    assert "opskit.toml is gone" in capsys.readouterr().err
