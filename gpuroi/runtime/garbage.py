"""Moved to `gpuroi.runtime.processes`."""

from gpuroi.runtime.processes import collect_rarely

__all__ = ["collect_rarely"]
