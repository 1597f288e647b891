"""RISP: rotation invariant superpixel pyramids (Akbar et al., ISBI 2015)."""
