"""Moved to `gpuroi.labels.classes`."""

from gpuroi.labels.classes import UNSAID_CLASS, class_of, number_of, rest_class, stroma_area, truth_of

__all__ = ["UNSAID_CLASS", "class_of", "number_of", "rest_class", "stroma_area", "truth_of"]
