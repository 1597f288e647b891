"""Moved to `gpuroi.encoders.superpixels`."""

from gpuroi.encoders.superpixels import COLOR_STEPS, WordRings

__all__ = ["COLOR_STEPS", "WordRings"]
