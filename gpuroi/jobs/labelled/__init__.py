"""Slides with outlines or masks: opening them, choosing their windows, and fitting a model to those."""
