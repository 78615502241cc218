"""The oracle of an op made from a PyTorch reference. docs/oracle.md gives the method."""

from bakeoff.harness.reference.oracle.expectation import Expectation

__all__ = ["Expectation"]
