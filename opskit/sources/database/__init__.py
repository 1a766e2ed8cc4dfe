"""Airflow's metadata database as a source, from 1.10 to 3."""

from opskit.sources.database.drivers import SCHEMES, connect
from opskit.sources.database.reader import DatabaseReader

__all__ = ["SCHEMES", "DatabaseReader", "connect"]
