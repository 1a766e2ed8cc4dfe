"""How much later each task could have ended without delaying its run."""

from __future__ import annotations

from opskit.analysis.delays.critical_path import CriticalPath
from opskit.analysis.runs.graph import in_order
from opskit.analysis.runs.view import Instance


def slack(path: CriticalPath) -> dict[Instance, int]:
    """For each task that has begun or been settled, with all else taking as long as it did."""
    view, end = path.view, path.end
    ended = {i: min(i.settled or end, end) if i.is_final else end for i in view.instances if i.tries or i.is_final}
    last_end = max(ended.values(), default=end)
    latest_end: dict[str, int] = {}
    for task_id in reversed(in_order(view.upstream)):
        copies = [copy for copy in view.tasks.get(task_id, ()) if copy in ended]
        if not copies:
            continue
        begun = min(copy.tries[0].begun if copy.tries else ended[copy] for copy in copies)
        if not (gate := view.gate(copies[0], begun)):
            continue
        releaser, ready = gate
        needs = max(ended[copy] for copy in copies) - ready
        latest_ready = latest_end.get(task_id, last_end) - needs
        for before in [releaser.task_id] if view.waits_for_first(task_id) else view.upstream[task_id]:
            latest_end[before] = min(latest_end.get(before, last_end), latest_ready)
    critical = set(path.instances)
    return {i: 0 if i in critical else max(latest_end.get(i.task_id, last_end) - at, 0) for i, at in ended.items()}
