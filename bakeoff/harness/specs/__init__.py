"""Specs: from a built-in name or a file to a list of cases."""

from bakeoff.harness.specs.overrides import overrides_for, parse_overrides
from bakeoff.harness.specs.reader import built_in_specs, read_specs

__all__ = ["built_in_specs", "overrides_for", "parse_overrides", "read_specs"]
