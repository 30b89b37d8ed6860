"""From raw rows to a model: the one path that HTTP, the command line and Python share."""

from fm_core.training.pipeline import run

__all__ = ["run"]
