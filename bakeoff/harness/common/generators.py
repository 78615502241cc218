"""The global random generators of torch, numpy and Python, as one."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch


def random_state(device: torch.device) -> list[Any]:
    """It changes whenever any of them draws."""
    states = [torch.get_rng_state()]
    if device.type != "cpu":
        states.append(torch.get_device_module(device.type).get_rng_state(device))
    _, key, *position = np.random.get_state()
    return [*(state.numpy().tobytes() for state in states), random.getstate(), bytes(key), position]  # type: ignore[arg-type]


def seed_all(seed: int, device: torch.device) -> None:
    torch.default_generator.manual_seed(seed)
    if device.type not in ("cpu", "meta"):
        torch.get_device_module(device.type).manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed % 2**32)


@contextmanager
def own_generators(device: torch.device, seed: int | None = None) -> Iterator[None]:
    """Leaves them as they were."""
    python, numpy = random.getstate(), np.random.get_state()
    devices = [] if device.type in ("cpu", "meta") else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type if devices else "cuda"):
            if seed is not None:
                seed_all(seed, device)
            yield
    finally:
        random.setstate(python)
        np.random.set_state(numpy)
