"""Keeping Python's cycle collector out of the way, in the processes that are gpuroi's own."""

import atexit
import gc

_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def collect_rarely() -> None:
    """Importing Numba and Dask makes half a million lasting objects, and scanning them slows each start."""
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
