"""Moved to `gpuroi.encoders.superpixels`."""

from gpuroi.encoders.superpixels import Descriptor, quantized

__all__ = ["Descriptor", "quantized"]
