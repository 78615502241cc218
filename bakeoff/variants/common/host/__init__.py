"""What the CPU kernels are built from, as device/ is for the CUDA ones. Importing any of it imports numba."""
