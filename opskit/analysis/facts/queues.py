"""Queues from which no worker is taking tasks."""

from __future__ import annotations

from typing import NamedTuple

import pandas as pd

from opskit.history import History


class IdleQueue(NamedTuple):
    """Nothing has started from the queue `since` then, though so many `tasks` of so many `dags` wait in it.

    It has so many tasks still `running` from before, and so many have started `elsewhere` since.
    """

    name: str | None
    since: pd.Timestamp
    tasks: int
    dags: int
    running: int
    elsewhere: int
    last_started_at: pd.Timestamp | None

    def has_served_since(self, moment: pd.Timestamp) -> bool:
        return bool(self.last_started_at and self.last_started_at > moment)


def idle_queues(h: History) -> dict[str | None, IdleQueue]:
    """By name, which is None where the source gives none. One task alone may only have been lost, so it takes two."""
    instances = h.task_instances
    queued = instances[(instances.state == "queued") & instances.queued_at.notna()]
    found = {}
    for name, waiting in queued.groupby("queue", dropna=False):
        is_here = h.attempts.queue.isna() if pd.isna(name) else h.attempts.queue == name
        last_start = h.attempts.started_at[is_here].max()
        waiting = waiting[~(waiting.queued_at < last_start)]
        if len(waiting) > 1:
            since = waiting.queued_at.min()
            queue = IdleQueue(
                None if pd.isna(name) else name,
                since,
                tasks=len(waiting),
                dags=waiting.dag_id.nunique(),
                running=int((is_here & (h.attempts.state == "running")).sum()),
                elsewhere=int((h.attempts.started_at >= since).sum()),
                last_started_at=None if pd.isna(last_start) else last_start,
            )
            found[queue.name] = queue
    return found
