"""Moved to fm_core.data.table."""

from fm_core.data.table import filled_rows, take

__all__ = ["filled_rows", "take"]
