"""Both sides of an appeal: the guest sends its outputs, and the referee judges them. See ../isolation.py."""

import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor

from bakeoff.harness.common import Failure, Kind, Status, Unsupported, WrongResult, off_the_clock
from bakeoff.harness.common.bits import bits, pieces
from bakeoff.harness.common.errors import TooLargeToJudge
from bakeoff.harness.common.machine import Device
from bakeoff.harness.common.machine.memory import release_spare_memory, total_bytes
from bakeoff.harness.measure.checks.judge import require_forms
from bakeoff.harness.measure.timing import peak
from bakeoff.harness.measure.timing.disturbance import monitor_of
from bakeoff.harness.ops import REGISTRY, Accuracy, Case, Concessions
from bakeoff.harness.ops.arguments import Arguments
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.channel import Channel

# The inputs and outputs of the cases whose expected values are kept may take this share of the device's memory.
# With their float64 copies and tolerances, that comes to about a quarter of it.
_KEPT_SHARE = 1 / 100


@dataclass(frozen=True)
class Appeals:
    """Stands in for the methods of `Arguments` that judge."""

    channel: Channel
    device: Device

    def judge(self, inputs: Arguments, outputs: Sequence[Tensor], concessions: Concessions) -> Accuracy:
        return self._ruling(inputs, outputs, concessions, are_draws=False).accuracy or Accuracy()

    def weigh(self, inputs: Arguments, draws: Sequence[Tensor], concessions: Concessions) -> int:
        return self._ruling(inputs, draws, concessions, are_draws=True).wanted

    def _ruling(
        self, inputs: Arguments, tensors: Sequence[Tensor], asked: Concessions, are_draws: bool
    ) -> protocol.Ruling:
        with off_the_clock(), tempfile.NamedTemporaryFile(prefix="bakeoff-", suffix=".safetensors") as file:
            stored = {f"{at} {x.dtype}": bits(x.detach()).cpu().contiguous() for at, x in enumerate(tensors)}
            save_file(stored, file.name)  # as integers, since safetensors lacks some dtypes
            job = protocol.Referee(inputs.case, asked, file.name, _checksum(inputs), os.getpid(), are_draws)
            self.channel.send(protocol.Appeal(job))
            ruling: protocol.Ruling = self.channel.receive(protocol.Ruling)
        monitor_of(self.device).helpers[:] = filter(None, [ruling.pid])
        peak.MEASURED.update(ruling.peaks)
        if (failure := ruling.failure) is None:
            return ruling
        if failure.status == Status.WRONG:
            raise WrongResult(failure)
        if failure.status == Status.OOM:
            raise MemoryError(failure.message)
        raise (TooLargeToJudge if failure.kind == Kind.TOO_LARGE else Unsupported)(failure.message)


def _checksum(inputs: Arguments) -> str:
    """Of the elements alone, since only one of the two processes has guard bands around them."""
    return str(sum(int(piece.sum()) for x in inputs.originals() for (piece,) in pieces(bits(x))))


class Referee:
    """It keeps the expected values of the latest cases, for the next solution."""

    def __init__(self, device: Device) -> None:
        self._device, self._kept = device, dict[Case, Arguments]()

    def rule(self, job: protocol.Referee) -> protocol.Ruling:
        monitor_of(self._device).helpers[:] = [job.pid]
        self._is_testing = False  # the latest case is kept while its distribution is being tested
        try:
            accuracy, wanted = self._judge(job)
            self._is_testing = wanted > 0
            return protocol.Ruling(accuracy, pid=os.getpid(), peaks=peak.MEASURED, wanted=wanted)
        except AssertionError as error:
            failure = (error if isinstance(error, WrongResult) else WrongResult(error)).failure
        except Unsupported as reason:
            failure = Failure(reason.kind, details=str(reason))
        finally:
            self._make_room()
        return protocol.Ruling(failure=failure, pid=os.getpid())

    def _judge(self, job: protocol.Referee) -> tuple[Accuracy | None, int]:
        inputs = self._kept.pop(job.case, None) or Arguments(REGISTRY.ops[job.case.op], job.case, self._device.torch)
        self._kept[job.case] = inputs
        if _checksum(inputs.read_only()) != job.checksum:
            raise Unsupported("two processes drew different inputs from one seed")
        stored = ((key.split(" torch."), x) for key, x in load_file(job.path).items())
        placed = {int(at): x.to(self._device.torch).view(getattr(torch, dtype)) for (at, dtype), x in stored}
        outputs = [placed.pop(at) for at in range(len(placed))]
        if job.are_draws:
            return None, inputs.weigh(outputs, job.concessions)
        if len(outputs) != len(inputs.expected):
            raise WrongResult(f"the return value has the wrong form: it has {len(outputs)} outputs", Kind.FORM)
        require_forms(outputs, inputs.expected, inputs.device)
        return inputs.judge(outputs, job.concessions), int(inputs.is_random)

    def _make_room(self) -> None:
        while len(self._kept) > self._is_testing and sum(
            one.bytes for one in self._kept.values()
        ) > _KEPT_SHARE * total_bytes(self._device.torch):
            del self._kept[next(iter(self._kept))]
        release_spare_memory(self._device)  # the other worker needs it
