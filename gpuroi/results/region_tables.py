"""Names that have moved."""

from gpuroi.results.outlines import write_cores
from gpuroi.results.result import CORE_OUTLINES_FILE, REGIONS_FILE

__all__ = ["CORE_OUTLINES_FILE", "REGIONS_FILE", "write_cores"]
