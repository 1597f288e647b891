"""Moved to `gpuroi.encoders.requirements`."""

from gpuroi.encoders.requirements import require

__all__ = ["require"]
