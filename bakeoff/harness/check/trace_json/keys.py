"""The names that a definition's axes and inputs have in a case."""

import re

from bakeoff.harness.check.trace_json.definition import Definition
from bakeoff.harness.ops.signature import RESERVED

# Which workload the inputs come from, and how their values are changed.
ARGUMENTS = ("workload", "data")
_TAKEN = {*RESERVED, *ARGUMENTS, "inputs", "backward", "case", "generator", "device"}


def keys_of(definition: Definition) -> dict[str, str]:
    """The names as keys of a case: unchanged, or with an underscore after any that a case uses for something else."""
    names = [*definition.variables, *definition.inputs]
    return {name: re.sub(r"\W", "_", name) + "_" * (name in _TAKEN) for name in names}
