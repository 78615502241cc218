"""Compiles kernels and launches them, on a GPU or on a CPU."""
