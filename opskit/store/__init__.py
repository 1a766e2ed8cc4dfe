"""Kept history, in Delta Lake."""

from opskit.store.store import Store

__all__ = ["Store"]
