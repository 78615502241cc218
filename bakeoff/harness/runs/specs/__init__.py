"""Specs: from a built-in name or a file to a list of cases."""

from bakeoff.harness.runs.specs.overrides import overrides_for, parse_overrides
from bakeoff.harness.runs.specs.reader import built_in_specs, read_specs
