"""Benchmarks of speed, scale and accuracy."""
