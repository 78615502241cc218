"""Keeps the real inputs of a few calls of each op: the first, and those with the most extreme values."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from bakeoff.dropin.programs.live import aside, can_be_read, stored

# A call takes the place of the one that is kept if it is this many times as extreme.
_MORE_EXTREME = 1.1
_OUR_FILE = re.compile(r"[0-9a-f]{16}\.(safetensors|partial)")


@dataclass
class Sample:
    """`call` is whatever the caller needs to make a case of it."""

    op: str
    call: Any
    files: dict[str, Path]
    score: float


class Samples:
    """The files in `folder` take at most `most_bytes`. `left_out` has the ops that lack a sample for that reason."""

    def __init__(self, folder: Path, most_bytes: float) -> None:
        self._folder, self._most_bytes = folder, most_bytes
        self._kept: dict[tuple[object, ...], Sample] = {}
        self._written: dict[Path, int] = {}
        self.left_out: set[str] = set()

    @property
    def kept(self) -> list[Sample]:
        return list({tuple(sample.files.values()): sample for sample in self._kept.values()}.values())

    @property
    def bytes(self) -> int:
        return sum(self._written[path] for path in self._in_use(self._kept.values()))

    def offer(self, op: str, call: Any, tensors: Mapping[str, Tensor]) -> bool:
        """Call it before the op runs. Returns whether the call is kept."""
        if not self._most_bytes or not can_be_read(list(tensors.values())):
            return False
        first = next(iter(tensors.values()))
        with aside(torch.device("cpu")):
            scores = {(op, first.dtype, *what): score for what, score in _scores(tensors).items()}
            won = {slot: score for slot, score in scores.items() if self._is_won(slot, score)}
            if not won:
                return False
            others = [sample for slot, sample in self._kept.items() if slot not in won]
            room = self._most_bytes - sum(self._written[path] for path in self._in_use(others))
            own, whole = (
                sum(x.nbytes for x in tensors.values() if is_all or not isinstance(x, nn.Parameter))
                for is_all in (False, True)
            )
            if own > room or whole > self._most_bytes:  # its weights may be stored already
                self.left_out.add(op)
                return False
            earlier = set(self._folder.glob("*"))
            files = {name: stored(x, self._folder) for name, x in tensors.items()}
        self._written |= {path: path.stat().st_size for path in files.values()}
        if sum(self._written[path] for path in set(files.values()) - self._in_use(others)) > room:
            self.left_out.add(op)
            for path in set(files.values()) - self._in_use(self._kept.values()) - earlier:
                path.unlink()
            return False
        self._kept |= {slot: Sample(op, call, files, score) for slot, score in won.items()}
        return True

    def remove_unused(self, spec: str) -> None:
        """The files that bakeoff has stored in the folder, and that the text of the spec does not name."""
        for path in self._folder.glob("*"):
            if _OUR_FILE.fullmatch(path.name) and path.name not in spec:
                path.unlink()

    def _is_won(self, slot: tuple[object, ...], score: float) -> bool:
        return slot not in self._kept or score > _MORE_EXTREME * self._kept[slot].score

    @staticmethod
    def _in_use(samples: Iterable[Sample]) -> set[Path]:
        return {path for sample in samples for path in sample.files.values()}


def _scores(tensors: Mapping[str, Tensor]) -> dict[tuple[str, ...], float]:
    """How extreme the call is, in each respect. Weights are left aside, since reading them would take long."""
    scores: dict[tuple[str, ...], float] = {("first",): 1}
    for name, x in tensors.items():
        if x.is_floating_point() and x.itemsize > 1 and x.numel() and not isinstance(x, nn.Parameter):
            sizes = x.abs()
            if not math.isfinite(largest := float(sizes.max())):
                scores[name, "not finite"], largest = 1, float(sizes.nan_to_num(0, 0).max())
            scores[name, "largest"], scores[name, "smallest"] = largest, 1 / max(largest, 1e-300)
    return scores
