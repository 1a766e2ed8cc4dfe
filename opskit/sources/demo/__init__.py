"""A simulated company's Airflow, with planted trouble."""

from opskit.sources.demo.company import SLAS
from opskit.sources.demo.tables import history

__all__ = ["SLAS", "history"]
