"""Moved to `gpuroi.encoders.cells`."""

from gpuroi.encoders.cells import Texture

__all__ = ["Texture"]
