"""The device that a worker runs on: its queue, its memory and its description."""

from bakeoff.harness.machine.device import Device

__all__ = ["Device"]
