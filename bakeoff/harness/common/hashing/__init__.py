"""Tells whether two pieces of code are the same, so that stored results are reused only for that code."""
