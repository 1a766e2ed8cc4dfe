"""The manual's recipe, run by real Spark."""

import os
import re
import shutil
import sys
from pathlib import Path

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from uv import find_uv_bin

import opskit
from opskit.history.schema import TABLES
from tests.helpers.commands import ROOT
from tests.helpers.mixed_fleet import mixed_fleet
from tests.lab.processes import LAB, run

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("java"), reason="needs Java 17 or later")]

SPARK = "pyspark==4.3.0"  # 480 MB, so it is kept out of the development set
PROGRAM = """
import sys, pyarrow.feather, pyspark.sql

options = {"spark.ui.enabled": False, "spark.driver.host": "127.0.0.1", "spark.sql.session.timeZone": "UTC"}
spark = pyspark.sql.SparkSession.builder.master("local[1]").config(map=options).getOrCreate()
for store in sys.argv[2:]:
    exec(sys.argv[1])
    for name, rows in tables.items():
        pyarrow.feather.write_feather(rows.toArrow(), f"{store}.{name}.arrow")
spark.stop()
"""


def plain(table):
    """Types and rows, whatever the rows' order and however text is held."""
    kinds = {
        field.name: re.sub(
            "large_|item: |element: ",
            "",
            str(field.type.value_type if pa.types.is_dictionary(field.type) else field.type),
        )
        for field in table.schema
    }
    return kinds, sorted(repr(sorted(row.items())) for row in table.to_pylist())


def test_spark_reads_the_rows_and_types_that_opskit_loads(serve, monkeypatch):
    recipe = re.findall(
        r"```py\n(.*?)```", (ROOT / "docs/reference/store.md").read_text().split("### From Spark")[1], re.DOTALL
    )
    assert len(list(filter(None, recipe[0].splitlines()))) <= 10
    sources = {"from rest": serve("3").url, "fleet": mixed_fleet("airflow.db", 12, days=9)}
    stores, loaded = [Path(name).absolute() for name in sources], []
    for store, source in zip(stores, sources.values(), strict=True):
        monkeypatch.setenv("OPSKIT_STORE", str(store))
        opskit.load(source, days=1)
        loaded.append(opskit.load(source, days=3650))  # which leaves replaced files behind
    DeltaTable("fleet/opskit_runs").delete()  # as a killed sync leaves a version that was never published

    run(find_uv_bin(), "pip", "install", "-p", sys.executable, "--target", LAB / "spark", SPARK)
    environment = os.environ | {"PYTHONPATH": str(LAB / "spark"), "SPARK_LOCAL_IP": "127.0.0.1"}
    run(sys.executable, "-c", PROGRAM, "\n".join(recipe), *stores, env=environment)

    for store, h in zip(stores, loaded, strict=True):
        assert len(h.attempts) > h.task_instances.started_at.count() > 0
        for name in TABLES:
            if not Path(f"{store}.{name}.arrow").exists():
                assert getattr(h, name).empty, name
                continue
            by_spark = pa.ipc.open_file(f"{store}.{name}.arrow").read_all()
            stored = getattr(h, name).drop(columns="is_confirmed", errors="ignore")
            assert plain(by_spark) == plain(pa.Table.from_pandas(stored, preserve_index=False)), name
