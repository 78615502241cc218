"""The oracle of a reference that draws random numbers. docs/reference/random.md gives the method."""

from bakeoff.harness.ops.oracle.chance.expectation import RandomExpectation
