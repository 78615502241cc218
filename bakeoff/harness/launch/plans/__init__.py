"""Launch plans: a variant's allocations and launches, worked out once for a call's metadata and then replayed.

`planned` runs the variant on `Buffer`s, which stand for its tensors. A `Recorder` collects the steps, and gives a
`Plan`. The native routine in launcher.ll puts a call's addresses into the steps and runs them.
"""

from bakeoff.harness.launch.plans.buffers import RECORDER, Address, Buffer, Recorder
from bakeoff.harness.launch.plans.planned import Planned, planned
from bakeoff.harness.launch.plans.structs import Struct
