"""Airflow's REST API as a source: one client, two dialects."""

from opskit.sources.rest.connect import connect
from opskit.sources.rest.reader import RestReader

__all__ = ["RestReader", "connect"]
