"""The oracle of an op made from a PyTorch reference. docs/reference/oracle.md gives the method."""

from bakeoff.harness.ops.oracle.expectation import Expectation
