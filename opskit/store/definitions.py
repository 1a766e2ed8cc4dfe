"""The store's DAGs, graphs and platform tables during a sync, and the record of what they replaced."""

from __future__ import annotations

from collections.abc import Collection, Mapping

import pandas as pd

from opskit.history.frames import among, in_key_order, lookup, stack
from opskit.history.schema import DEFINITION_TABLES, TIME, Tables
from opskit.sources.reader import with_graph_details
from opskit.store.delta import Snapshot, Transaction
from opskit.store.merge import merge_edges, superseded
from opskit.support.groups import grouped


class Definitions:
    def __init__(
        self, store: Transaction, listed: pd.DataFrame, chosen: Collection[str], as_of: pd.Timestamp, *, is_whole: bool
    ) -> None:
        """`listed` are the source's DAGs. If that list `is_whole`, a chosen DAG that it lacks has vanished."""
        self._store, self._chosen, self._as_of = store, chosen, as_of
        self._kept = {name: store.rows(name) for name in DEFINITION_TABLES}
        self._versions = store.rows("dag_versions")
        self._source_past: Tables = {}
        self.reread: set[str] = set()
        kept = self._kept["dags"]
        listed = with_graph_details(listed[listed.dag_id.isin(chosen)], kept)
        first_seen_at = lookup(listed, kept, ["dag_id"], "first_seen_at")
        if store.state.get("patterns") == ["*"]:
            first_seen_at = first_seen_at.where(among(listed, kept, ["dag_id"]), as_of)
        others = kept[~kept.dag_id.isin(listed.dag_id)]
        others = others.assign(is_active=others.is_active & ~(others.dag_id.isin(chosen) & is_whole))
        self._now = self._kept | {"dags": stack([others, listed.assign(first_seen_at=first_seen_at)])}

    def of(self, dag_ids: Collection[str]) -> pd.DataFrame:
        return self._now["dags"][self._now["dags"].dag_id.isin(dag_ids)]

    def relisted(self) -> set[str]:
        """The DAGs whose own row has changed, which is a sign of a deploy."""
        kept, listed = self._kept["dags"], self._now["dags"]
        return set(superseded("dags", kept, listed, set(kept.dag_id), self._as_of, ()).dag_id)

    def take_graphs(self, graphs: Tables) -> None:
        graphs = {name: rows[rows.dag_id.isin(self._chosen)] for name, rows in graphs.items()}
        read = set(graphs["dags"].dag_id)
        self.reread |= read
        dags = self._now["dags"]
        replaced = {
            name: stack([rows[~rows.dag_id.isin(read)], graphs[name]])
            for name, rows in self._now.items()
            if name not in ("dags", "edges")
        }
        self._now = replaced | {
            "dags": with_graph_details(dags, stack([dags, graphs["dags"]])),
            "edges": merge_edges(self._now["edges"], graphs["edges"], read, replaced["tasks"]),
        }
        self.take_versions(graphs.get("dag_versions"))
        self._source_past |= {name: rows for name, rows in graphs.items() if name.startswith("past_")}

    def take_links(self, edges: pd.DataFrame | None) -> None:
        if edges is not None and len(edges):
            self._now["edges"] = merge_edges(self._now["edges"], edges, (), self._now["tasks"])

    def take_versions(self, versions: pd.DataFrame | None) -> None:
        if versions is not None and len(versions):
            self._versions = stack([self._versions, versions]).drop_duplicates(["dag_id", "version"], keep="last")

    def keep_platform(self, tables: Tables) -> None:
        errors, kept = tables["import_errors"], self._store.rows("import_errors")
        first_seen_at = lookup(errors, kept, ["file"], "first_seen_at").astype(TIME)
        # An error is known to be new only if the last sync could see that it was not there.
        if self._store.state and all(spot["table"] != "import_errors" for spot in self._store.state["blind_spots"]):
            first_seen_at = first_seen_at.where(among(errors, kept, ["file"]), self._as_of)
        for name, rows in (tables | {"import_errors": errors.assign(first_seen_at=first_seen_at)}).items():
            self._store.replace(name, rows)

    def write(self, unfilled: Mapping[str, tuple[str, ...]]) -> None:
        """`unfilled` names, for each DAG, the tables and columns that its kept rows are too old to have."""
        known = set(self._kept["dags"].dag_id)
        had_graph = set(self._kept["tasks"].dag_id)
        last_sync = pd.Timestamp(self._store.state.get("synced_at", self._as_of))
        for name, rows in self._now.items():
            told = self._source_past.get(f"past_{name}")
            if rows is self._kept[name] and told is None and not self._store.lacking(name):
                continue
            # Where the source knows when a version was replaced, that is better than the time of this sync.
            dated = set() if told is None else set(told.dag_id[told.replaced_at > last_sync])
            undated = (known if name == "dags" else had_graph) - dated
            alike = grouped((unfilled.get(dag_id, ()), dag_id) for dag_id in undated)
            past = [superseded(name, self._kept[name], rows, ids, self._as_of, new) for new, ids in alike.items()]
            self._add_to_past(f"past_{name}", past, told)
            self._store.replace(name, rows)
        self._store.replace("dag_versions", in_key_order(self._versions, ["dag_id", "version"]))
        self._kept, self._source_past = dict(self._now), {}

    def _add_to_past(self, name: str, seen: list[pd.DataFrame], told: pd.DataFrame | None) -> None:
        if not any(map(len, seen)) and (told is None or told.empty):
            return
        rows = stack([self._store.rows(name), *seen])
        if told is not None:  # a version that is told again may have more columns this time
            rows = stack([rows[~among(rows, told, ["dag_id", "replaced_at"])], told])
        self._store.replace(name, rows[~rows.astype(str).duplicated()])


def additions(store: Snapshot) -> set[str]:
    """The definition tables, and the columns of the others, that this release has and the store lacks."""
    lacking = {name: store.lacking(name) for name in DEFINITION_TABLES}
    return {new for name, columns in lacking.items() for new in ([name] if "dag_id" in columns else columns)}
