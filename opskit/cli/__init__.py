"""The `opskit` command. Each subcommand imports what it needs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import os
import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from opskit.cli.output import say
from opskit.support.errors import OpskitError
from opskit.support.masking import mask

EXIT_ERROR = 2
EXIT_INTERRUPTED = 130
EXIT_PIPE_CLOSED = 141


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="opskit", description="What broke in Airflow, what is late, and why.")
    parser.add_argument("--version", action="version", version=version("airflow-opskit"))
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=summary, description=summary)
        if name != "lab":
            added.add_argument("--json", action="store_true", help="print the result as JSON")
        if name not in ("lab", "init"):
            added.add_argument("--airflow", metavar="NAME", help="only this one of the Airflows in the settings")
        return added

    init = command("init", "Make a workspace with the notebooks and opskit.toml. Nothing is overwritten.")
    init.add_argument("folder", nargs="?", default=".")
    command("lab", "Open the workspace in JupyterLab. Other options go to JupyterLab.")
    command("doctor", "Check the settings, the connection to Airflow and mail.")

    status = command("status", "Print what needs attention. Exits 0 if nothing does, 1 if so, 2 if it cannot tell.")
    status.add_argument("--dags", metavar="GLOB", help="only these DAGs")
    status.add_argument("--owner", metavar="NAME", help="only one team's DAGs, by owner")
    status.add_argument("--tag", metavar="NAME", help="or by tag")

    explain = command("explain", "Say where a run's time went, why it failed, and when it will land.")
    explain.add_argument("dag")
    explain.add_argument("run", nargs="?", help="a run id (default: the latest run)")
    explain.add_argument("--task", help="only up to this task's end")
    explain.add_argument("--days", type=float, help="how much history to load (default: 15)")

    report = command("report", "Run a report notebook, write it under reports/ and email it.")
    report.add_argument("notebook", nargs="?", default="daily_health", help="a name or a path (default: %(default)s)")
    sending = report.add_mutually_exclusive_group()
    sending.add_argument("--to", action="append", metavar="ADDRESS", help="in place of the configured recipients")
    sending.add_argument("--no-send", action="store_true", help="only write the files")
    report.add_argument("--slack", action="store_true", help="also post a summary to OPSKIT_SLACK_WEBHOOK")
    report.add_argument("--day", metavar="DATE", help='a calendar day, or "yesterday" (default: the last 24 hours)')
    report.add_argument(
        "-p",
        nargs=2,
        action="append",
        default=[],
        dest="parameters",
        metavar=("NAME", "VALUE"),
        help="set a notebook parameter",
    )
    report.add_argument("--timeout", default="30 min", metavar="LENGTH", help="for each cell (default: %(default)s)")

    sync = command("sync", "Bring the store up to date with Airflow.")
    sync.add_argument("--since", metavar="DATE", help="read the history from this date, again if the store has it")
    sync.add_argument("--same-airflow", action="store_true", help="the source's address changed, but not the Airflow")

    check = command("check", "Sync, and send a message for each incident that is new, still open or recovered.")
    check.add_argument("--to", action="append", metavar="ADDRESS", help="in place of the configured channels")
    check.add_argument("--dry-run", action="store_true", help="show what is due; send and remember nothing")
    when = check.add_mutually_exclusive_group()
    when.add_argument("--every", metavar="LENGTH", help="keep checking, such as every 1m")
    when.add_argument("--replay", metavar="LENGTH", help="show what these settings would have sent, such as over 30d")
    when.add_argument("--test", action="store_true", help="send one marked message down each channel")
    check.add_argument("--metrics", metavar="HOST:PORT", help="with --every, serve Prometheus metrics there")

    ack = command("ack", "Say that someone is on an incident, or accept a gap for good. With no name, list these.")
    ack.add_argument("name", nargs="?", metavar="DAG_OR_KEY", help="a DAG, DAG.TASK, or an incident's key")
    ack.add_argument("--for", nargs="+", dest="length", metavar="LENGTH", help="only for so long, such as 2h")
    ack.add_argument("--note", default="", metavar="TEXT", help="why, for your colleagues")
    ack.add_argument("--by", default="", metavar="NAME", help="who (default: your login)")
    other = ack.add_mutually_exclusive_group()
    other.add_argument("--undo", action="store_true", help="take it back")
    other.add_argument("--list", action="store_true", help="list what is acknowledged")
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments, others = (parser := _parser()).parse_known_args(argv)
    if others and arguments.command != "lab":
        parser.error(f"unrecognized arguments: {mask(' '.join(others))}")
    arguments.jupyter_options = others
    try:
        code = int(import_module(f"opskit.cli.{arguments.command}").run(arguments))
        sys.stdout.flush()
        return code
    except BrokenPipeError:  # the reader has seen enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_PIPE_CLOSED
    except OpskitError as error:
        say(f"opskit: {error}", file=sys.stderr)
        return EXIT_ERROR
    except Exception:  # Python would print it unmasked and exit 1, which from `status` means "needs attention"
        say(mask(traceback.format_exc()), file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
