"""Copying parts of images and grids. CuPy moves a slice one element to a thread, which is slow for bytes."""

from collections.abc import Sequence

import numpy as np

from gpuroi.ops.arrays import Array, array_module, on_device
from gpuroi.ops.cuda.launch import blocks_for, launch, thread_per_item

_WORD_BYTES = 16


def copy_into(target: Array, source: Array) -> None:
    """`target[...] = source`, for views of one type and one shape, with two or three axes."""
    if (target.shape, target.dtype) != (source.shape, source.dtype):
        raise ValueError(f"{source.dtype} {source.shape} does not fit {target.dtype} {target.shape}")
    if not on_device(source):
        np.copyto(target, source)
        return
    views = [view if view.ndim == 3 else view[..., None] for view in (source, target)]
    rows, runs, values = views[0].shape
    if values > 1 and any(view.strides[2] != view.itemsize for view in views):
        target[...] = source  # There are no runs to move.
        return
    run_bytes = values * source.itemsize
    if all(view.strides[1] == run_bytes for view in views):
        runs, run_bytes = 1, runs * run_bytes
    per_word = thread_per_item(rows * runs * blocks_for(run_bytes, _WORD_BYTES))
    sizes = *views[0].strides[:2], *views[1].strides[:2], rows, runs, run_bytes
    source_start, target_start = (view[:1, :1, :1] for view in views)
    launch("copies", "copy_runs", *per_word, source_start, *sizes, target_start)


def contiguous(view: Array) -> Array:
    """The view itself if it is contiguous, or else a copy."""
    if view.flags.c_contiguous:
        return view
    copy_into(copy := array_module(view).empty(view.shape, view.dtype), view)
    return copy


def joined(grids: Sequence[Array]) -> Array:
    """Views of (rows, columns, values), as one contiguous grid that has each one's values in turn."""
    first, start = grids[0], 0
    whole = array_module(first).empty((*first.shape[:2], sum(grid.shape[2] for grid in grids)), first.dtype)
    for grid in grids:
        copy_into(whole[..., start : (start := start + grid.shape[2])], grid)
    return whole
