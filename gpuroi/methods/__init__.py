"""RISP and MROID on arrays, their fitting, and the model file."""
