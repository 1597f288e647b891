"""The launchers of the CUDA kernels."""
