"""How DAGs depend on each other."""

from __future__ import annotations

from collections.abc import Collection

import plotly.graph_objects as go

from opskit.analysis.facts.runs import latest_runs, run_table
from opskit.analysis.teams import named_dags
from opskit.history import History, require_history
from opskit.history.frames import read_rows
from opskit.history.schema import Edge
from opskit.plots import style
from opskit.plots.boxes import Box, draw_boxes
from opskit.support.groups import grouped


def plot_links(h: History, dags: Collection[str] | None = None, *, narrow: bool = False) -> go.Figure:
    """The DAGs that are linked by an asset, a trigger or a sensor, coloured by their latest run.

    Args:
        h: A History, from `opskit.load`.
        dags: A DAG's id, or a list of them. By default, all.
        narrow: Lay it out for a phone.

    Example:
        opskit.plot_links(h)
    """
    require_history(h)
    title = "Links between DAGs"
    links, dags = h.edges[h.edges.kind != "task"], named_dags(h, dags)
    links = links if dags is None else links[links.dag_id.isin(dags) | links.upstream_dag_id.isin(dags)]
    if links.empty:
        return style.message_figure(h, title, "The source shows no asset, trigger or sensor between these DAGs.")
    runs = latest_runs(run_table(h))
    latest = dict(zip(runs.dag_id, runs.outcome, strict=True))
    inbound = grouped((link.dag_id, f"{link.kind} from {link.upstream_dag_id}") for link in read_rows(links, Edge))
    edges = dict.fromkeys(zip(links.upstream_dag_id, links.dag_id, strict=True))
    boxes = {}
    for dag_id in sorted({dag_id for edge in edges for dag_id in edge}):
        detail = style.look(latest[dag_id]).label if dag_id in latest else "no run loaded"
        boxes[dag_id] = Box(dag_id, detail, latest.get(dag_id, "none"), dag_id, ", ".join(inbound[dag_id]))
    detail = "assets, triggers and sensors; other links cannot be seen"
    return draw_boxes(h, title, detail, boxes, edges, narrow=narrow)
