"""Where a History came from, and what it does and does not hold."""

from __future__ import annotations

from dataclasses import dataclass, replace

import pandas as pd

from opskit.times import format_moment

DEMO = "demo"
NO_POKES = "A sensor that reschedules shows only its last poke in this source."


@dataclass(frozen=True)
class Source:
    """An Airflow, named without credentials. `url` is where its web pages are."""

    name: str
    version: str | None = None
    url: str | None = None

    @property
    def is_demo(self) -> bool:
        return self.name == DEMO

    def __str__(self) -> str:
        if self.is_demo:
            return "demo data (a simulated Airflow)"
        return f"{self.name} (Airflow {self.version})" if self.version else self.name


@dataclass(frozen=True)
class BlindSpot:
    """Rows of `table` that should have been readable and were not, for one DAG or for all."""

    table: str
    reason: str
    dag_id: str | None = None

    def __str__(self) -> str:
        scope = f" of {self.dag_id}" if self.dag_id else ""
        return f"Could not read all {self.table.replace('_', ' ')}{scope}: {self.reason}"


@dataclass(frozen=True, repr=False)
class Coverage:
    """Every run from `since` to `until` of the DAGs that match `dags`, apart from `blind_spots`.

    `notes` say what the source can never give, and what was assumed.
    """

    since: pd.Timestamp
    until: pd.Timestamp
    dags: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    blind_spots: tuple[BlindSpot, ...] = ()

    @property
    def is_complete(self) -> bool:
        return not self.blind_spots

    def is_blind(self, table: str, dag_id: str) -> bool:
        return any(spot.table == table and spot.dag_id in (None, dag_id) for spot in self.blind_spots)

    def noting(self, *notes: str) -> Coverage:
        return replace(self, notes=tuple(dict.fromkeys(self.notes + notes)))

    def span(self, zone: str) -> str:
        dags = f"DAGs matching {', '.join(self.dags)}" if self.dags else "all visible DAGs"
        return f"{format_moment(self.since, zone)} to {format_moment(self.until, zone)}, {dags}"

    def __repr__(self) -> str:
        return "\n".join([self.span("UTC"), *map(str, self.blind_spots), *self.notes])
