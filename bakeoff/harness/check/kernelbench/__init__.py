"""Reads a KernelBench problem as an op, and its solutions as variants. docs/reference/check.md has the method."""

SMALLER_BY = 16  # the inputs of the form `small`
