"""Moved to `gpuroi.labels.formats.xml_files`."""

from gpuroi.labels.formats.xml_files import PREDICTED_NAME

__all__ = ["PREDICTED_NAME"]
