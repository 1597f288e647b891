"""Device memory: each array ends at a page that faults, and lies between bytes that must not change."""

import ctypes
import mmap

import numpy as np

POISON = 0xA5
_ALIGNMENT = 16
_GUARD_BYTES = 16 * mmap.PAGESIZE
_mprotect = ctypes.CDLL(None).mprotect
_mprotect.argtypes = (ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int)


class Allocation:
    def __init__(self, size):
        usable = -(-(size + _ALIGNMENT) // mmap.PAGESIZE) * mmap.PAGESIZE
        mapping = np.frombuffer(mmap.mmap(-1, usable + 2 * _GUARD_BYTES, flags=mmap.MAP_PRIVATE), np.uint8)
        for offset in (0, _GUARD_BYTES + usable):
            if _mprotect(mapping.ctypes.data + offset, _GUARD_BYTES, 0):
                raise MemoryError("cannot protect a guard page")
        pages = mapping[_GUARD_BYTES:-_GUARD_BYTES]
        pages.fill(POISON)
        start = (usable - size) // _ALIGNMENT * _ALIGNMENT
        self.bytes = pages[start : start + size]
        self._margins = pages[:start], pages[start + size :]

    def is_intact(self):
        return all((margin == POISON).all() for margin in self._margins)
