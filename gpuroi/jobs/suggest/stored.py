"""Moved to gpuroi.files.cache."""

from gpuroi.files.cache import SUFFIX, load, short_hash, store

__all__ = ["SUFFIX", "load", "short_hash", "store"]
