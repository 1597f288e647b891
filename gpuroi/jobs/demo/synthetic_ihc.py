"""Moved to `gpuroi.jobs.demo.synthetic`."""

from gpuroi.jobs.demo.synthetic import ihc_image

__all__ = ["ihc_image"]
