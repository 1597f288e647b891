"""Moved."""

from gpuroi.ops.nuclei import NUCLEUS

CELL = NUCLEUS
