"""A definition's workloads: the sizes of its variable axes, and where each input comes from."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bakeoff.harness.check.trace_json.definition import Definition
from bakeoff.harness.check.trace_json.fields import field, parse_object, read_lines
from bakeoff.harness.common import InvalidArgument, located, unknown, whole_number
from bakeoff.harness.ops import TensorFile
from bakeoff.harness.ops.tensor_files import PREFIX

RANDOM, SCALAR, SAFETENSORS, CUSTOM = "random", "scalar", "safetensors", "custom"


@dataclass(frozen=True)
class Workload:
    data: dict[str, Any]  # as it was written
    is_flashinfers: bool  # FlashInfer wraps a workload in a trace, and SOL-ExecBench does not
    sizes: dict[str, int]
    kinds: dict[str, str]  # of every input
    scalars: dict[str, Any]
    files: dict[str, TensorFile]

    @property
    def uuid(self) -> str:
        return str(self.data["uuid"])

    def elements(self, definition: Definition) -> int:
        """The elements of its largest tensor."""
        forms = *definition.inputs.values(), *definition.outputs.values()
        return max(math.prod(form.shape(self.sizes)) for form in forms)


def workload_file(definition: Definition, given: Path | None) -> Path | None:
    """The file of workloads, where either format keeps it. A definition with no variable axis needs none."""
    if given is not None and not given.is_file():
        raise InvalidArgument(f"{given}: no such file of workloads")
    folder = definition.path.parent
    roots = [parent.parent for parent in definition.path.parents if parent.name == "definitions"]
    listed = (file for root in roots for file in sorted((root / "workloads").rglob("*.jsonl")))
    in_datasets = [file for file in listed if file.stem in (definition.name, definition.path.stem)]
    beside = [folder / "workload.jsonl", definition.path.with_suffix(".jsonl")]
    found = given or next((file for file in [*in_datasets, *beside] if file.is_file()), None)
    if found is None and definition.variables:
        raise InvalidArgument(f"{definition.path}: its workloads were not found; name their file with --workload")
    return found and found.resolve()


def read_workloads(definition: Definition, path: Path | None, settings: Mapping[str, Any]) -> dict[int, Workload]:
    """Numbered from 1. `settings` replace the sizes of variable axes. Lines for other definitions are passed over."""
    for name in settings.keys() - set(definition.variables):
        raise unknown(f"variable axis of {definition.name}", name, definition.variables)
    if path is None:
        return {1: _workload(definition, {"uuid": definition.name, "axes": {}, "inputs": {}}, definition.path, {})}
    workloads: dict[str, Workload] = {}
    with located(path):
        for number, line in read_lines(path):
            with located(f"line {number}"):
                named = (data := parse_object(line)).get("definition") or definition.name
                if named != definition.name and str(named).strip().casefold() == definition.name.casefold():
                    raise InvalidArgument(f"it is for {named!r}, and the definition is spelt {definition.name!r}")
                if named == definition.name:
                    workload = _workload(definition, data, path, settings)
                    workloads.setdefault(repr((workload.uuid, workload.sizes)), workload)
        if not workloads:
            raise InvalidArgument(f"holds no workload of {definition.name}")
    return dict(enumerate(workloads.values(), 1))


def _workload(definition: Definition, line: dict[str, Any], path: Path, settings: Mapping[str, Any]) -> Workload:
    data = field(line, "workload", dict, line)
    field(data, "uuid", str)
    axes, inputs = field(data, "axes", dict) | dict(settings), field(data, "inputs", dict)
    for name in definition.variables:
        if name not in axes:
            raise InvalidArgument(f"the axis {name} has no value")
    sizes = {name: whole_number(name, axes[name]) for name in definition.variables}
    kinds, scalars, files = {}, {}, {}
    for name in inputs.keys() - definition.inputs.keys():
        raise unknown("input", name, definition.inputs)
    for name, form in definition.inputs.items():
        with located(name):
            source = inputs.get(name, {"type": RANDOM})
            kinds[name] = kind = field(source, "type", str)
            if kind == SCALAR:
                scalars[name] = source.get("value")
                if not isinstance(scalars[name], int | float):
                    raise InvalidArgument("a scalar's value must be a number, true or false")
            elif kind == SAFETENSORS:
                files[name] = file = _file(field(source, "path", str), field(source, "tensor_key", str), path)
                if (file.shape, file.dtype) != (form.shape(sizes), form.dtype):
                    wanted = f"{list(form.shape(sizes))} {form.dtype}"
                    raise InvalidArgument(f"is {wanted}, but {file.path} holds {list(file.shape)} {file.dtype}")
            elif kind == CUSTOM and definition.custom_inputs is None:
                raise InvalidArgument("is custom, but the definition has no custom_inputs_entrypoint")
            elif kind not in (RANDOM, CUSTOM):
                raise unknown("type of input", kind, [RANDOM, SCALAR, SAFETENSORS, CUSTOM])
    return Workload(data | {"axes": axes}, data is not line, sizes, kinds, scalars, files)


def _file(written: str, key: str, workloads: Path) -> TensorFile:
    """A path starts at the dataset's root. SOL-ExecBench also lets it start above that."""
    roots = [*workloads.parents, *map(Path, filter(None, [os.environ.get("FLASHINFER_TRACE_DIR")]))]
    parts = Path(written).parts
    tails = [Path(*parts[start:]) for start in range(len(parts))]
    found = next((root / tail for tail in tails for root in roots if (root / tail).is_file()), None)
    if found is None:
        raise InvalidArgument(f"{written} was not found from the folder of the workloads, or from any above it")
    return TensorFile.find(f"{PREFIX}{found}#{key}", key)


def by_size(definition: Definition, workloads: Mapping[int, Workload]) -> list[int]:
    """The workloads' numbers, from the smallest workload to the largest."""
    return sorted(workloads, key=lambda number: workloads[number].elements(definition))


def within(definition: Definition, workloads: dict[int, Workload], max_elements: int | None) -> dict[int, Workload]:
    """The workloads that have no larger tensor than this. The smallest workload is always kept."""
    smallest, most = by_size(definition, workloads)[0], max_elements or math.inf
    return {at: one for at, one in workloads.items() if at == smallest or one.elements(definition) <= most}
