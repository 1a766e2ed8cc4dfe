import gzip
import io
import re
import subprocess
import sys
import threading
import time
import zipfile
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
import pyarrow.parquet as pq
import pytest
from jupyter_client.manager import start_new_kernel

import opskit
from opskit import callbacks
from opskit.sources.rest import transport
from tests.diagnosis.test_rules import failed, logged
from tests.helpers.commands import run
from tests.helpers.mailbox import Mailbox
from tests.helpers.web import Reply
from tests.lab.processes import wait_for
from tests.support.test_masking import SECRETS, SPLIT

MARKER = "7f3a9c51"


def contents(name, content):
    """A file's bytes, and what it holds once unpacked."""
    yield content
    if name.endswith(".parquet"):
        yield str(pq.read_table(io.BytesIO(content)).to_pylist()).encode()
    elif name.endswith(".opskit"):
        archive = zipfile.ZipFile(io.BytesIO(content))
        yield from (inner for member in archive.namelist() for inner in contents(member, archive.read(member)))


@pytest.mark.slow
def test_no_secret_reaches_anything_that_any_command_writes(serve, slack, monkeypatch):
    fake, seen = serve("3"), []
    fake.password = f"api-{MARKER}"
    for row in (*fake.runs, *fake.instances):
        row.update(conf={"key": MARKER}, rendered_fields={"command": MARKER})
    for path in (path for path in fake.replies if "/logs/" in path):
        fake.replies[path] = re.sub(
            "hunter2[a-z-]*|is missing", f"password={MARKER}", fake.replies[path].replace("password=", "")
        )
    fake.replies["/importErrors"]["import_errors"][0]["stack_trace"] += f"OSError: postgresql://etl:{MARKER}@db"

    def command(*words):
        process = psutil.Popen(
            [sys.executable, "-m", "opskit", *words], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        )
        while process.poll() is None:
            with suppress(psutil.Error):
                seen.extend(" ".join(child.cmdline()) for child in process.children(recursive=True))
            time.sleep(0.2)
        seen.append(process.communicate()[0])
        return process.returncode

    with Mailbox(f"smtp-{MARKER}") as box:
        for name, value in {
            "SOURCE": fake.url.replace("//", f"//viewer:api-{MARKER}@"),
            "PASSWORD": f"other-{MARKER}",
            "TOKEN": f"token-{MARKER}",
            "SMTP_URL": f"smtp://me:smtp-{MARKER}@127.0.0.1:{box.port}",
            "HEARTBEAT_URL": f"{fake.origin}/ping/{MARKER}",
            "STORE": "store",
            "RECIPIENTS": "ops@example.com",
        }.items():
            monkeypatch.setenv(f"OPSKIT_{name}", value)
        every = [["doctor"], ["sync"], ["status"], ["explain", "hidden_failure"], ["check"], ["report", "--slack"]]
        assert [command(*words) for words in every] == [0, 0, 1, 0, 0, 0]
        assert fake.requests[-1].path == f"/ping/{MARKER}"
        opskit.explore_incident(opskit.load(), "hidden_failure").save("x.opskit")
        fake.fault = lambda request: (
            "/dags" in request.path and Reply(400, {"detail": f"{request.headers} api-{MARKER}"})
        )
        assert [command(*words) for words in every] == [1, 2, 2, 2, 0, 2]

    seen += [
        *slack.messages,
        *(p.get_content() for m in box.messages for p in m.walk() if p.get_content_maintype() == "text"),
    ]
    files = [inner for file in Path().rglob("*") if file.is_file() for inner in contents(file.name, file.read_bytes())]
    assert "password=***" in "".join(seen)
    assert [text[:200] for text in seen if MARKER in text] == []
    assert not any(MARKER.encode() in content for content in files)


@pytest.mark.slow
@pytest.mark.parametrize("what", ["reply", "incident file"])
def test_input_past_a_limit_is_refused_under_a_memory_cap(serve, what):
    fake, zeros = serve(), bytes(10_000_000)
    if what == "reply":
        with gzip.GzipFile(fileobj=(bomb := io.BytesIO()), mode="wb", compresslevel=1) as packed:
            packed.writelines([zeros] * 100)
        fake.fault = lambda request: (
            "/dags" in request.path and Reply(200, bomb.getvalue(), {"Content-Encoding": "gzip"})
        )
    else:
        with (
            zipfile.ZipFile("x.opskit", "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive,
            archive.open("manifest.json", "w") as member,
        ):
            member.writelines([zeros] * 60)
    program = f"""
import resource, psutil, opskit.loading.load
cap = psutil.Process().memory_info().data + 600_000_000
resource.setrlimit(resource.RLIMIT_DATA, (cap, cap))
opskit.load({fake.url if what == "reply" else "x.opskit"!r})"""
    error = subprocess.run([sys.executable, "-c", program], text=True, capture_output=True).stderr
    assert re.search(r"SourceError: .*(over 200 MB|opens at most 500,000,000)", error), error


@pytest.mark.slow
def test_ctrl_c_in_a_notebook_stops_a_load_that_the_server_never_answers(serve):
    fake, release = serve(), threading.Event()
    fake.fault = lambda request: release.wait() if "taskInstances" in request.path else None
    manager, kernel = start_new_kernel()
    try:
        kernel.execute(f"import opskit; opskit.load({fake.url!r})")
        wait_for("the load", lambda: any("taskInstances" in request.path for request in fake.requests), 60)
        manager.interrupt_kernel()
        # A slow start leaves spare answers to the greeting behind.
        replies = iter(lambda: kernel.get_shell_msg(timeout=30), None)
        assert next(r for r in replies if r["msg_type"] == "execute_reply")["content"]["ename"] == "KeyboardInterrupt"
        assert sum("taskInstances" in request.path for request in fake.requests) <= 4
    finally:
        release.set()
        kernel.stop_channels()
        manager.shutdown_kernel(now=True)


def test_no_kind_of_secret_in_a_log_reaches_the_terminal_page_mail_or_incident_file(serve, mailbox, monkeypatch):
    fake, leaks = serve("2"), "\n".join(SPLIT + SECRETS)
    for path in (path for path in fake.replies if "/logs/" in path):
        fake.replies[path] = logged(leaks) + failed(f"OSError: it ran mysql -phunter2\n{leaks}")
    fake.replies["/importErrors"]["import_errors"][0]["stack_trace"] += f"{leaks}\nOSError: DB_PASS=hunter2"
    monkeypatch.setenv("OPSKIT_SOURCE", fake.url)
    h = opskit.load()
    report = opskit.Report(h)
    report.add_actions()
    report.add_import_errors()
    report.add("Mine", leaks, pd.DataFrame({"api_key": ["hunter2"], "note": [leaks]}))
    report.publish("ops@example.com")
    opskit.explore_incident(h, "hidden_failure").save("x.opskit")
    callbacks.notify(leaks, to="ops@example.com")

    terminal = run("opskit", "status").stdout
    mails = [p.get_content() for m in mailbox.messages for p in m.walk() if p.get_content_maintype() == "text"]
    files = [inner for file in Path().rglob("*") if file.is_file() for inner in contents(file.name, file.read_bytes())]
    assert "mysql -p***" in terminal and "mysql -p***" in mails[0] and len(mailbox.messages) == 2
    assert sum(b"mysql -p***" in content for content in files) >= 2
    assert not any(b"hunter2" in content for content in (*files, terminal.encode(), *map(str.encode, mails)))


def test_a_log_past_the_limit_for_replies_still_gives_its_cause(serve, monkeypatch):
    fake = serve("2")
    h = opskit.load(fake.url, dags="hidden_failure")
    [path] = (path for path in fake.replies if path.endswith("country/logs/1"))
    fake.replies[path] = "noise\n" * 300_000 + failed("ValueError: bad rows " + "17 " * 1_000_000)
    monkeypatch.setattr(transport, "LARGEST_REPLY_BYTES", 1000)
    assert h.log("hidden_failure", h.runs.run_id[0], "country").exception.startswith("ValueError: bad rows 17")
