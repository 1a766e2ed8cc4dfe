"""A MariaDB whose own zone is not UTC."""

import getpass
import shutil
from contextlib import contextmanager

import pymysql

from tests.lab.processes import LAB, Daemon, free_port, run, wait_for


@contextmanager
def mariadb():
    """Yields the port, and a cursor of root's."""
    program = shutil.which("mariadbd") or shutil.which("mariadbd", path="/usr/sbin")
    assert program, "The live tests need MariaDB's server (on Debian: mariadb-server)."
    data, server, port = LAB / "mariadb", Daemon("mariadb"), free_port()
    server.stop()
    shutil.rmtree(data, ignore_errors=True)
    common = ["--no-defaults", f"--datadir={data}", f"--user={getpass.getuser()}"]
    run("mariadb-install-db", *common, "--auth-root-authentication-method=normal", "--skip-test-db")
    listening = [f"--port={port}", "--bind-address=127.0.0.1", f"--socket={data}/socket"]
    server.start(
        program, *common, *listening, "--default-time-zone=+09:00", "--character-set-server=utf8mb4", port=port
    )
    try:
        root = wait_for(
            "MariaDB",
            lambda: pymysql.connect(host="127.0.0.1", port=port, user="root", autocommit=True),
            ignoring=[pymysql.OperationalError],
        )
        with root, root.cursor() as cursor:
            yield port, cursor
    finally:
        server.stop()
