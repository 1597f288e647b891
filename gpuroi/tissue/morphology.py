"""Moved to `gpuroi.tissue.planes`."""

from gpuroi.tissue.planes import dilated

__all__ = ["dilated"]
