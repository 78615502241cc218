"""A program's own functions and modules: replacing them, recording and verifying their calls, and profiling."""
