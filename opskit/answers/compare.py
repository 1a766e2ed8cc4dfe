"""What a change cost: `compare`."""

from __future__ import annotations

import numpy as np
import pandas as pd

from opskit.analysis.capacity.differences import MEASURES, differences, tasks_that_ran
from opskit.analysis.facts import Facts
from opskit.history import History, Window
from opskit.history.frames import conform, isin
from opskit.history.schema import COUNT, FLAG, TASK_KEY, TEXT
from opskit.support.errors import InputError
from opskit.support.text import some

_COLUMNS = {
    **dict.fromkeys(("dag_id", "task_id", "measure"), TEXT),
    **dict.fromkeys(("before", "after", "change"), "float64"),
    "is_significant": FLAG,
    **dict.fromkeys(("runs_before", "runs_after"), COUNT),
    "only_in": TEXT,
}


def compare(before: History, after: History) -> pd.DataFrame:
    """Sets durations, queueing, failures and landings in two periods or two Airflows side by side.

    The fleet's rows come first, with no `dag_id`, and then those that differ by more than chance (`is_significant`).
    Times are typical seconds, and failures a share of runs. A `change` of 0.5 is 50% more. A task that ran on one side
    is listed as `only_in` it.

    Args:
        before: The History of the earlier period, or of the old Airflow.
        after: The History to compare with it.

    Example:
        week_ago = h.as_of - pd.Timedelta(days=7)
        opskit.compare(h.at(week_ago), h.reload(days=None, since=week_ago))
    """
    if not isinstance(before, History) or not isinstance(after, History):
        raise InputError("compare takes two Histories from opskit.load(): the one before, and the one after.")
    sides = Facts(before), Facts(after)
    old, new = map(tasks_that_ran, sides)
    if not isin(old, new, TASK_KEY).any():
        ran = [some(sorted(set(tasks.dag_id))) or "none, open runs and backfills aside" for tasks in (old, new)]
        raise InputError(
            f"No task ran in both Histories, so nothing can be compared. Before: {ran[0]}. After: {ran[1]}."
        )
    table = differences(*sides)
    table = table.assign(task_id=table.task_id.replace("", None), change=table.after / table.before - 1)
    table["change"] = table.change.mask(table.after == table.before, 0)
    size = np.abs(np.log1p(table.change.clip(lower=-0.999)))
    is_ordinary = table.dag_id.notna() & ~table.is_significant.astype(bool)
    order = np.lexsort((-size, table.measure.map(MEASURES.index), is_ordinary, table.dag_id.notna()))
    lone = [
        old[~isin(old, new, TASK_KEY)].assign(only_in="before"),
        new[~isin(new, old, TASK_KEY)].assign(only_in="after"),
    ]
    return pd.concat([conform(rows, _COLUMNS) for rows in (table.take(order), *lone)], ignore_index=True)


def compare_around(h: History, moment: pd.Timestamp) -> pd.DataFrame:
    """`compare` for one History's runs up to a moment, and those due since."""
    return compare(h.at(moment), h.within(Window(moment)))
