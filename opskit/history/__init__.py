"""The one shape that every source yields."""

from opskit.history.coverage import BlindSpot, Coverage, Source
from opskit.history.model import History, require_history
from opskit.history.window import Window

__all__ = ["BlindSpot", "Coverage", "History", "Source", "Window", "require_history"]
