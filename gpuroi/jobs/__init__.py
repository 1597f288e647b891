"""Training, prediction and evaluation over many slides."""
