"""ICC profiles, and pixels as a scanner with such a profile stores them."""

import imagecodecs
import numpy as np

SRGB = imagecodecs.cms_profile("srgb")
LINEAR = imagecodecs.cms_profile(
    "rgb", whitepoint=(0.3127, 0.329, 1), primaries=(0.64, 0.33, 1, 0.3, 0.6, 1, 0.15, 0.06, 1), gamma=1.0
)
RED_AND_GREEN_SWAPPED = imagecodecs.cms_profile(
    "rgb", whitepoint=(0.3127, 0.329, 1), primaries=(0.3, 0.6, 1, 0.64, 0.33, 1, 0.15, 0.06, 1), gamma=2.2
)


def linear(rgb):
    """What LINEAR turns back into `rgb`."""
    encoded = np.arange(256) / 255
    light = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return np.rint(255 * light).astype(np.uint8)[rgb]
