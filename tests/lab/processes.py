"""Starting and stopping the lab's servers. State lives in $OPSKIT_LAB, by default in the temporary folder."""

import os
import secrets
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

LAB = Path(os.environ.get("OPSKIT_LAB") or Path(tempfile.gettempdir()) / "opskit-lab")


def run(*command, **options):
    done = subprocess.run([str(word) for word in command], text=True, capture_output=True, **options)
    if done.returncode:
        raise RuntimeError(f"{' '.join(map(str, command))} failed:\n{done.stdout[-3000:]}{done.stderr[-3000:]}")
    return done.stdout


def wait_for(what, check, seconds=180, ignoring=()):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        with suppress(*ignoring):
            if result := check():
                return result
        time.sleep(0.5)
    raise TimeoutError(f"Gave up waiting for {what}. The logs are under {LAB}.")


def free_port():
    """From below the range that the system hands out, where a connection could take it before its server has."""
    while True:
        with socket.socket() as probe, suppress(OSError):
            probe.bind(("127.0.0.1", port := 12_000 + secrets.randbelow(20_000)))
            return port


class Daemon:
    """A server that may outlive the Python that started it. It is known by its id and start time."""

    def __init__(self, name):
        self._record = LAB / f"{name}.pid"
        self.log = LAB / f"{name}.log"

    @property
    def process(self):
        with suppress(OSError, psutil.Error):
            pid, started, _ = self._record.read_text().split()
            process = psutil.Process(int(pid))
            if abs(process.create_time() - float(started)) < 2 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None

    @property
    def port(self):
        return int(self._record.read_text().split()[2])

    def start(self, *command, port=0, **options):
        LAB.mkdir(parents=True, exist_ok=True)
        with self.log.open("w") as log:
            child = psutil.Popen(
                [str(word) for word in command],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
                **options,
            )
        self._record.write_text(f"{child.pid} {child.create_time()} {port}")

    def stop(self, how=signal.SIGKILL):
        if process := self.process:
            family = [process, *process.children(recursive=True)] if how == signal.SIGKILL else [process]
            for member in family:
                with suppress(psutil.NoSuchProcess):
                    member.send_signal(how)
            wait_for(f"{self._record.stem} to stop", lambda: not self.process)
        self._record.unlink(missing_ok=True)
