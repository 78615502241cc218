"""Specs: from a built-in name or a file to a list of cases."""

from bakeoff.harness.specs.reader import built_in_specs, parse_overrides, read_specs

__all__ = ["built_in_specs", "parse_overrides", "read_specs"]
