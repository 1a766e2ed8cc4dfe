"""python -m tests.bench [NAME...]. It restarts the lab, and wants an otherwise idle machine."""

import sys

from tests.bench import accuracy, analysis, charts, loading, scale
from tests.lab import postgres
from tests.lab.airflow import RELEASES, Airflow

BENCHMARKS = {
    "rest3": lambda: loading.rest("3"),
    "rest2": lambda: loading.rest("2"),
    "database": loading.database,
    "analysis": analysis.speed,
    "scale": scale.scale,
    "charts": charts.charts,
    "accuracy": accuracy.show,
}

for major in RELEASES:
    Airflow(major).stop()
print("| Work | Time | Peak memory | Baseline | Ratio |\n|-|-|-|-|-|")
try:
    for name in sys.argv[1:] or BENCHMARKS:
        BENCHMARKS[name]()
finally:
    postgres.stop()
