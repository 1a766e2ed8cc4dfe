"""The lab's PostgreSQL."""

import os
import shutil
import signal
from pathlib import Path

import psycopg

from tests.lab.processes import LAB, Daemon, free_port, run, wait_for

SERVER = Daemon("postgres")
_DATA = LAB / "postgres"
_OWNER = "postgres" if os.geteuid() == 0 else None  # it refuses to run as root


def _program(name):
    found = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}")) or [shutil.which(name)]
    assert found[-1], "The live tests need PostgreSQL's server programs (on Debian: postgresql)."
    return found[-1]


def url(database, user="airflow"):
    return f"postgresql://{user}@127.0.0.1:{SERVER.port}/{database}"


def sql(database, statement, *values):
    with psycopg.connect(url(database), autocommit=True) as connection:
        cursor = connection.execute(statement, values or None)
        return cursor.fetchall() if cursor.description else None


def replace_database(name, template="template0"):
    sql("postgres", f"drop database if exists {name} with (force)")
    sql("postgres", f"create database {name} template {template}")


def start():
    if SERVER.process:
        return
    if not (_DATA / "PG_VERSION").exists():
        _DATA.mkdir(parents=True, exist_ok=True)
        if _OWNER:
            shutil.chown(_DATA, _OWNER)
        run(
            _program("initdb"),
            "-D",
            _DATA,
            "-U",
            "airflow",
            "-A",
            "trust",
            "-E",
            "UTF8",
            "--no-locale",
            user=_OWNER,
            cwd="/",
        )
    port = free_port()
    options = ["-p", port, "-h", "127.0.0.1", "-k", _DATA, "-c", "fsync=off", "-c", "shared_buffers=512MB"]
    SERVER.start(_program("postgres"), "-D", _DATA, *options, port=port, user=_OWNER, cwd="/")
    wait_for("PostgreSQL", lambda: sql("postgres", "select 1"), ignoring=[psycopg.OperationalError])


def stop():
    SERVER.stop(signal.SIGINT)
