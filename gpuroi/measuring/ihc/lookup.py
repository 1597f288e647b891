"""Moved."""

from gpuroi.measuring.ihc.stains import lookup_tables

__all__ = ["lookup_tables"]
