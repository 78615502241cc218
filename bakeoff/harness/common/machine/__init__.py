"""The device that a worker runs on: its queue, its memory and its description."""

from bakeoff.harness.common.machine.device import Device
