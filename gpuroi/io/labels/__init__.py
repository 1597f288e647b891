"""From annotation files and masks to what is tumor, what is not, and what is unknown."""

from gpuroi.io.labels.classes import OTHER, TUMOR, UNKNOWN
from gpuroi.io.labels.loading import load_labels
from gpuroi.io.labels.slide_labels import SlideLabels

__all__ = ["OTHER", "TUMOR", "UNKNOWN", "SlideLabels", "load_labels"]
