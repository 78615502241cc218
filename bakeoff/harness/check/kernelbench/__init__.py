"""Reads a KernelBench problem as an op, and its solutions as variants. docs/check.md describes what is done to them."""

SMALLER_BY = 16  # the inputs of the form `small`
