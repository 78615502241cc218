"""torch's process-wide settings. Each variant starts with the same ones, whatever ran before it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch

_TF32 = "the TF32 flags"
# Their `fp32_precision` can always be read. The older `allow_tf32` raises once a program has set the newer flags.
_TF32_OWNERS: dict[str, Any] = {
    "matmul": torch.backends.cuda.matmul,
    "convolution": torch.backends.cudnn.conv,  # type: ignore[attr-defined]
    "recurrence": torch.backends.cudnn.rnn,
}


class _Setting(NamedTuple):
    name: str
    get: Callable[[], Any]
    set: Callable[[Any], Any]

    def read(self) -> Any:
        try:
            return self.get()
        except RuntimeError:  # the older TF32 getters raise once they disagree with the newer flags
            return None


def tf32_settings(device: torch.device) -> dict[str, bool] | None:
    """Where torch may use TF32. None on a device that has no such thing."""
    allowed = {use: _TF32_OWNERS[use].fp32_precision == "tf32" for use in ("matmul", "convolution")}
    return allowed if device.type == "cuda" else None


@contextmanager
def cudnn_without_tf32() -> Iterator[None]:
    before = TorchSettings()
    # Both kinds of flag, so that both can be read. The older one alone leaves a general "tf32" in force.
    torch.backends.cudnn.allow_tf32 = False
    _TF32_OWNERS["convolution"].fp32_precision = _TF32_OWNERS["recurrence"].fp32_precision = "ieee"
    try:
        yield
    finally:
        before.restore()


def _attribute(name: str, owner: object, attribute: str) -> _Setting:
    return _Setting(name, partial(getattr, owner, attribute), partial(setattr, owner, attribute))


def _settings() -> list[_Setting]:
    """The settings in the order of restoring. A general TF32 flag overwrites the specific ones, so it comes first."""
    backends = torch.backends
    cudnn = backends.cudnn
    precisions = (backends, *_TF32_OWNERS.values(), backends.mkldnn.matmul)  # type: ignore[attr-defined]
    return [
        _Setting("torch's thread count", torch.get_num_threads, torch.set_num_threads),
        _Setting(_TF32, torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        _attribute(_TF32, cudnn, "allow_tf32"),
        *(_attribute(_TF32, owner, "fp32_precision") for owner in precisions),
        _attribute("cudnn.benchmark", cudnn, "benchmark"),
        _Setting("the default dtype", torch.get_default_dtype, torch.set_default_dtype),
        _Setting("the grad mode", torch.is_grad_enabled, torch.set_grad_enabled),
    ]


class TorchSettings:
    """A snapshot of the settings, taken when it is made."""

    def __init__(self) -> None:
        self._wanted = [(setting, setting.read()) for setting in _settings()]

    def restore(self) -> list[str]:
        """Restore the settings, and return the names of those that had changed."""
        changed = []
        for setting, wanted in self._wanted:
            if wanted is not None and setting.read() != wanted:
                setting.set(wanted)
                changed.append(setting.name)
        return list(dict.fromkeys(changed))
