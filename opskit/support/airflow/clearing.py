"""Commands that clear exactly the given task instances.

No form of `clear` takes a list of them. So each form's effect is worked out, and the plainest that is exact is printed.
"""

from __future__ import annotations

import datetime as dt
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from opskit.support.airflow import commands
from opskit.support.airflow.loops import is_looped
from opskit.support.airflow.relatives import Relatives
from opskit.support.airflow.releases import Release
from opskit.support.groups import grouped

Copy = tuple[str, int]  # task id and map index

# Above this, one loop over the API is less to paste and to confirm.
_MOST_COMMAND_LINES = 3


@dataclass(frozen=True)
class RunToClear:
    """`wanted` is `undone` with its setups and teardowns. A run that is to be left alone needs only `failed`."""

    run_id: str
    logical_date: dt.datetime | None
    is_open: bool
    follows_last: bool  # no run but those listed can lie between this one and the one before
    failed: frozenset[Copy]  # or upstream_failed
    present: frozenset[Copy] = frozenset()
    undone: frozenset[Copy] = frozenset()
    wanted: frozenset[Copy] = frozenset()


class _Filter(NamedTuple):
    """The options of `tasks clear`, and the tasks that they reach. With no `names`, that is all of them."""

    only_failed: bool
    names: tuple[str, ...] = ()
    downstream: bool = False
    reach: frozenset[str] = frozenset()

    def is_exact(self, run: RunToClear) -> bool:
        if not self.names:  # in an open run, anything may have failed by the time that the command is run
            return run.failed == run.wanted and not run.is_open
        if not run.wanted and (run.is_open or not self.only_failed):
            return False
        return _copies_of(self.reach, run.failed if self.only_failed else run.present) == run.wanted


class _Request(NamedTuple):
    task_ids: tuple[str | Copy, ...]
    only_failed: bool
    reset_dag_runs: bool = True


@dataclass(frozen=True)
class Clearing:
    release: Release
    url: str | None
    dag_id: str
    graph: Relatives
    markers: frozenset[str] = frozenset()  # the ExternalTaskMarkers, which a clear may follow into other DAGs

    def commands(self, runs: Sequence[RunToClear]) -> list[str]:
        """`runs` are in order of logical date, with those between that are to be left alone."""
        if self.release[:2] == (3, 0) and any(self.markers & _tasks(run.wanted) for run in runs):
            # Only this release cannot be told to stay in the DAG.
            return [self._by_hand([run for run in runs if run.wanted])]
        lines, left = self._command_lines(runs)
        calls, impossible = self._calls(left)
        if len(lines) > _MOST_COMMAND_LINES:
            all_calls, beyond_the_api = self._calls([run for run in runs if run.wanted])
            if len(all_calls) < len(lines) + len(calls) and not beyond_the_api:
                return all_calls
        return lines + calls + ([self._by_hand(impossible)] if impossible else [])

    def _command_lines(self, runs: Sequence[RunToClear]) -> tuple[list[str], list[RunToClear]]:
        """Also returns the runs for which no command line is exact."""
        lines, left, done = [], [], -1
        for place, run in enumerate(runs):
            if place <= done or not run.wanted:
                continue
            ends = {f: _last_covered(f, runs, place) for f in self._filters(run) if f.is_exact(run)}
            if ends and run.logical_date:
                best = max(ends, key=ends.__getitem__)
                done = ends[best]
                lines.append(self._tasks_clear(best, run.logical_date, runs[done].logical_date or run.logical_date))
            elif _Filter(only_failed=True) in ends and self.release >= (3, 3):
                lines.append(
                    commands.airflow(self.release, "dags", "clear", self.dag_id, run_id=run.run_id, only_failed=True)
                )
            else:
                left.append(run)
        return lines, left

    def _filters(self, run: RunToClear) -> Iterator[_Filter]:
        """Plainest first."""
        yield _Filter(only_failed=True)
        undone = _tasks(run.undone)
        first = undone - self.graph.after(undone)
        choices = [(first, False)] if first == undone else [(first, True), (undone, False)]
        for names, downstream in choices:
            if self._can_match(names):
                reach = frozenset(self.graph.with_setups(names | (self.graph.after(names) if downstream else set())))
                yield from (_Filter(only, tuple(sorted(names)), downstream, reach) for only in (True, False))

    def _can_match(self, names: set[str]) -> bool:
        """Airflow 3 takes the pattern as plain text, to be found anywhere in an id."""
        if self.release < (3,):
            return names <= self.graph.downstream.keys()
        return len(names) == 1 and names == {task for task in self.graph.downstream if min(names) in task}

    def _tasks_clear(self, chosen: _Filter, first: dt.datetime, last: dt.datetime) -> str:
        pattern = f"^({'|'.join(map(re.escape, chosen.names))})$" if self.release < (3,) else "".join(chosen.names)
        return commands.airflow(
            self.release,
            "tasks",
            "clear",
            self.dag_id,
            task_regex=bool(chosen.names) and pattern,
            downstream=chosen.downstream,
            only_failed=chosen.only_failed,
            exclude_subdags=bool(self.markers) and self.release < (3,),
            start_date=first,
            end_date=last,
        )

    def _calls(self, runs: Iterable[RunToClear]) -> tuple[list[str], list[RunToClear]]:
        """Also returns the runs for which no call is exact."""
        alike = grouped((self._requests(run), run) for run in runs)
        impossible = alike.pop((), [])
        calls = [
            commands.post_for_runs(
                self.release,
                self.url,
                self.dag_id,
                "clearTaskInstances",
                [run.run_id for run in group],
                [request._asdict() | {"dry_run": False} for request in requests],
            )
            for requests, group in alike.items()
        ]
        return calls, impossible

    def _requests(self, run: RunToClear) -> tuple[_Request, ...]:
        if self.release < (2, 4):  # the route takes no run id
            return ()
        tasks = _tasks(run.wanted)
        if _copies_of(tasks, run.failed) == run.wanted:
            return (_Request(tuple(sorted(tasks)), only_failed=True),)
        in_part = tasks & _tasks(run.present - run.wanted)
        whole = tasks - in_part
        if (tasks - _tasks(run.undone)) & self.graph.unconfirmed:
            # Only Airflow knows the setups, and before 3.1 it adds them to the tasks that are named.
            whole &= _tasks(run.undone)
            if self.release >= (3, 1) or not tasks - in_part <= self.graph.with_setups(whole):
                return ()
        copies = _copies_of(in_part, run.wanted)
        if any(is_looped(index) for _, index in copies):  # a task id and an index do not name one pass
            return ()
        if not copies or self.release >= (3, 1, 8):
            return (_Request((*sorted(whole), *sorted(copies)), only_failed=False),)
        if copies != _copies_of(in_part, run.failed):
            return ()
        # Earlier releases tell a task's copies apart only by state. The run reopens once both parts are cleared.
        return (
            _Request(tuple(sorted(whole)), only_failed=False, reset_dag_runs=False),
            _Request(tuple(sorted(in_part)), only_failed=True),
        )

    def _by_hand(self, runs: Sequence[RunToClear]) -> str:
        copies = sorted({copy for run in runs for copy in run.undone})
        return commands.remark(
            f"No command is exact here. On the pages of {self.dag_id}, clear what did not finish of "
            f"{', '.join(sorted(_tasks(copies)))} in {', '.join(run.run_id for run in runs)}"
        )


def _last_covered(chosen: _Filter, runs: Sequence[RunToClear], start: int) -> int:
    """The last run to clear that one range of dates can reach from `start`."""
    last = start
    for place in range(start + 1, len(runs)):
        if not (runs[place].follows_last and chosen.is_exact(runs[place])):
            break
        last = place if runs[place].wanted else last
    return last


def _tasks(copies: Iterable[Copy]) -> set[str]:
    return {task_id for task_id, _ in copies}


def _copies_of(tasks: set[str] | frozenset[str], copies: Iterable[Copy]) -> set[Copy]:
    return {copy for copy in copies if copy[0] in tasks}
