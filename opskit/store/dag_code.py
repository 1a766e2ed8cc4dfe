"""Keeping each DAG's masked code, and a diff for each edit that reaches the DAG."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping

import pandas as pd
import pyarrow.dataset as ds

from opskit.history.frames import conform, frame_of, stack
from opskit.history.schema import TABLES, CodeChange
from opskit.sources.dag_code import edit_of
from opskit.sources.reader import Reader
from opskit.store.covered import CoveredDags
from opskit.store.definitions import Definitions
from opskit.store.delta import Transaction
from opskit.store.events import add_events
from opskit.store.layout import STORED
from opskit.support.diffs import masked_diff
from opskit.support.masking import mask


def keep_code(
    store: Transaction,
    reader: Reader,
    definitions: Definitions,
    covered: CoveredDags,
    dag_ids: Collection[str],
    present: pd.Timestamp,
) -> None:
    """Reads the code that the store lacks, that the source has dated anew, or that is marked as due.

    The REST API dates none, so there a DAG's code is due whenever one of its runs has moved.
    """
    dags = definitions.of(dag_ids)
    dags = dags[dags.is_active]
    dates = reader.code_dates()
    saved_at = dict(zip(dates.dag_id, dates.changed_at, strict=True))
    known = set(store.rows("dag_code", only=["dag_id"]).dag_id)

    def is_due(dag_id: str) -> bool:
        row = covered.of(dag_id)
        is_stale = row.code_saved_at != saved_at[dag_id] if dag_id in saved_at else row.is_code_due
        return is_stale or dag_id not in known

    if not (sources := reader.code(list(filter(is_due, dags.dag_id)))):
        return
    rows = store.rows("dag_code", where=ds.field("dag_id").isin(list(sources))).dropna(subset="source")
    kept = dict(zip(rows.dag_id, rows.source, strict=True))
    changes = frame_of(_changes(kept, sources, definitions, covered, saved_at, present), CodeChange)
    # Of code that it has not seen before, the store can say only what a direct read does.
    first_seen = dates[dates.dag_id.isin(sources.keys() - kept.keys())]
    add_events(store, {"code_changes": stack([changes, conform(first_seen, TABLES["code_changes"])])})
    fresh = {d: source for d, source in sources.items() if d not in known or source not in (None, kept.get(d))}
    if fresh:
        others = store.rows("dag_code")
        added = conform([{"dag_id": d, "source": source} for d, source in fresh.items()], STORED["dag_code"])
        store.replace("dag_code", stack([others[~others.dag_id.isin(fresh.keys())], added]))
    for dag_id, source in sources.items():
        covered.update([dag_id], is_code_due=False)
        if source is not None:
            covered.update([dag_id], code_read_at=present, code_saved_at=saved_at.get(dag_id))


def _changes(
    kept: Mapping[str, str],
    sources: Mapping[str, str | None],
    definitions: Definitions,
    covered: CoveredDags,
    saved_at: Mapping[str, pd.Timestamp],
    present: pd.Timestamp,
) -> Iterator[CodeChange]:
    for dag_id, old in kept.items():
        new = sources[dag_id]
        if new is None or new == old:
            continue
        # The kept code may have been masked by an earlier release, and a secret that is newly found is no edit.
        before, after = mask(old), mask(new)
        if not (edit := edit_of(before, after, dag_id, definitions.task_ids(dag_id))):
            continue
        yield CodeChange(
            dag_id,
            changed_at=saved_at.get(dag_id, present),
            unchanged_at=None if dag_id in saved_at else covered.of(dag_id).code_read_at,
            is_certain=edit.is_located or definitions.has_its_own_file(dag_id),
            task_ids=edit.task_ids,
            diff=masked_diff(before, after, "before", "after"),
        )
