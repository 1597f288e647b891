"""Moved to `gpuroi.encoders.cells`."""

from gpuroi.encoders.cells import Resnet

__all__ = ["Resnet"]
