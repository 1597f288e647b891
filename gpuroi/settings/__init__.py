"""Frozen settings, shared by the command line, the API and the model file."""
