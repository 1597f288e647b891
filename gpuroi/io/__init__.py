"""Slides, annotations and result files."""
