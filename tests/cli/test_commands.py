import io
import json
import sys
from pathlib import Path

import matplotlib.image
import nbformat
import pytest

from opskit.cli import main
from tests.helpers.commands import ROOT, everything_written, run
from tests.helpers.mailbox import part
from tests.helpers.web import Reply
from tests.lab.processes import free_port

MARKER = "marker-7f3a9c51"


@pytest.mark.slow
def test_plain_papermill_sends_the_report_with_no_browser(mailbox):
    notebook = ROOT / "notebooks/daily_health.ipynb"
    done = run(
        "papermill",
        notebook,
        "out.ipynb",
        "-p",
        "source",
        "demo",
        "-p",
        "to",
        "ops@example.com",
        PATH=str(Path(sys.executable).parent),
    )
    assert done.returncode == 0, done.stderr
    [chart] = [p.get_content() for p in mailbox.messages[0].walk() if p.get_content_type() == "image/png"]
    assert matplotlib.image.imread(io.BytesIO(chart)).std() > 0.05
    assert "<script" not in part(mailbox.messages[0], "html")


def test_report_works_from_any_folder_and_leaks_nothing(serve, mailbox, monkeypatch, tmp_path):
    fake = serve()
    fake.password = MARKER
    other_kernel = tmp_path / "jupyter/kernels/python3"
    other_kernel.mkdir(parents=True)
    (other_kernel / "kernel.json").write_text('{"argv": ["false"], "display_name": "Other", "language": "python"}')
    environment = {
        "OPSKIT_SOURCE": fake.url,
        "OPSKIT_PASSWORD": MARKER,
        "OPSKIT_SLACK_WEBHOOK": f"{fake.origin}/services/{MARKER}",
        "JUPYTER_PATH": str(tmp_path / "jupyter"),
    }
    clean = run("opskit", "report", "--to", "ops@example.com", "--json", **environment)
    assert clean.returncode == 0, clean.stderr
    assert all(
        Path(json.loads(clean.stdout)[name]).is_relative_to(tmp_path / "reports")
        for name in ("notebook", "page", "email")
    )
    assert f'href="{fake.url}/dags/overrun/runs/' in part(mailbox.messages[0], "html")

    fake.fault = lambda request: "dagRuns" in request.path and Reply(400, {"detail": f"bad {MARKER}"})
    failing = run("opskit", "report", "--to", "ops@example.com", **environment)
    assert failing.returncode == 2
    assert "answered 400" in failing.stderr
    assert mailbox.messages[1]["Subject"].startswith("Report failed")

    mails = [p.get_content() for m in mailbox.messages for p in m.walk() if p.get_content_maintype() == "text"]
    assert MARKER not in "".join([*mails, clean.stdout, clean.stderr, failing.stdout, failing.stderr])
    assert MARKER.encode() not in everything_written()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-p", "password", MARKER], "looks like a secret"),
        (["-p", "source", f"https://me:{MARKER}@127.0.0.1"], "looks like a secret"),
        (["-p", "sorce", "demo"], "Did you mean 'source'"),
        (["--day", "31/12/2026"], "year first"),
        (["--day", "2999-01-01"], "has not begun"),
        (["--to", "ops"], "not an email address"),
        (["--to", "ops@example.com"], "Set OPSKIT_SMTP_URL"),
        (["daily_helth"], "Did you mean 'daily_health'"),
    ],
)
def test_report_refuses_bad_input_before_writing(words, message, capsys):
    assert main(["report", *words]) == 2
    error = capsys.readouterr().err
    assert message in error
    assert MARKER not in error
    assert list(Path().iterdir()) == []


def test_a_notebook_that_hangs_is_stopped_and_its_readers_are_told(mailbox, capsys):
    cells = [
        nbformat.v4.new_code_cell("to = None", metadata={"tags": ["parameters"]}),
        nbformat.v4.new_code_cell("while True: pass"),
    ]
    kernel = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "hangs.ipynb")
    assert main(["report", "hangs.ipynb", "--to", "ops@example.com", "--timeout", "2s"]) == 2
    assert "did not finish within 2 s" in part(mailbox.messages[0], "plain")


@pytest.mark.slow
def test_a_section_added_after_publish_is_told_to_whoever_runs_the_report(caplog):
    late = 'r = opskit.Report(opskit.load("demo", days=1), headline="Mine"); r.publish([]); r.add("Costs", "late")'
    kernel = {"kernelspec": {"name": "python3", "language": "python", "display_name": "Python"}}
    cells = [nbformat.v4.new_code_cell(f"import opskit; {late}")]
    nbformat.write(nbformat.v4.new_notebook(cells=cells, metadata=kernel), "late.ipynb")
    assert main(["report", "late.ipynb"]) == 0
    assert '"Costs" is not in the report that was published' in caplog.text


def test_status_prints_the_items_with_their_commands(fake, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    main(["status", "--json"])
    commands = [command for row in json.loads(capsys.readouterr().out)["incidents"] for command in row["rerun"]]
    main(["status"])
    text = capsys.readouterr().out
    assert commands
    assert set(commands) <= set(map(str.strip, text.splitlines()))
    assert "  Cause    KeyError: 2" in text


def test_an_error_cannot_drive_the_terminal(monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", "missing\x1b[2J.opskit")
    assert (main(["doctor"]), main(["status"])) == (1, 2)
    assert all("[2J" in text and "\x1b" not in text for text in capsys.readouterr())


def test_doctor(fake, mailbox, monkeypatch, capsys):
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    assert main(["doctor", "--json"]) == 0
    assert [(r["check"], r["status"]) for r in json.loads(capsys.readouterr().out)] == [
        ("settings", "ok"),
        ("airflow", "ok"),
        ("mail", "ok"),
    ]
    assert mailbox.messages == []
    fake.password = "another"
    monkeypatch.setenv("OPSKIT_SMTP_URL", f"smtp://127.0.0.1:{free_port()}")
    assert main(["doctor"]) == 1
    output = capsys.readouterr().out
    assert "OPSKIT_PASSWORD" in output
    assert "OPSKIT_SMTP_URL" in output


def test_a_fault_in_opskit_itself_is_no_verdict_and_shows_no_secret(monkeypatch, capsys):
    monkeypatch.setattr("opskit.cli.status.read_settings", lambda: int("mysql://etl:hunter2@db"))
    assert main(["status"]) == 2
    assert "mysql://etl:***@db" in (said := capsys.readouterr().err)
    assert "hunter2" not in said
