"""What the launchers share, and JPEG decoding, which has no Numba twin."""
