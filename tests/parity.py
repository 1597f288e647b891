"""Checking an operation on both devices against one expected result."""

import numpy as np

from gpuroi.ops.arrays import to_host


def assert_both_give(expected, cupy, operation, *arguments):
    np.testing.assert_equal(operation(*arguments), expected)
    result = operation(*(cupy.asarray(a) if isinstance(a, np.ndarray) else a for a in arguments))
    np.testing.assert_equal(
        tuple(map(to_host, result)) if isinstance(result, tuple) else to_host(result), expected
    )
