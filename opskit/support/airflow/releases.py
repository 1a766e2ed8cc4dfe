"""Airflow's release numbers, and how releases differ in what they count against a limit."""

from __future__ import annotations

import re
from typing import NamedTuple

Release = tuple[int, ...]

NEWEST_TRIED = (3, 4)


def release_of(version: str | None) -> Release:
    """The oldest release that `version` can mean, so "2" is 2.0 and "2.10+" is 2.10. No version is 3.0."""
    return tuple(int(number) for number in re.findall(r"\d+", version or "3")[:3])


class Counting(NamedTuple):
    tasks_by_run: bool  # `max_active_tasks` holds for each run apart
    backfills_apart: bool  # from `max_active_runs`, as each has a limit of its own
    parked_tasks: bool  # a task that has given up its worker still counts against its own limit


def counting_of(version: str | None) -> Counting:
    return Counting(*[release_of(version) >= (3,)] * len(Counting._fields))
