"""What a worker does for `check`, besides measuring. Importing this adds the jobs to those that a worker knows."""

from functools import partial
from typing import Any

from bakeoff.harness.check.kernelbench import questions
from bakeoff.harness.check.kernelbench.reader import ADD_SOLUTION, MODELS
from bakeoff.harness.check.trace_json.own_check import their_check
from bakeoff.harness.check.trace_json.reader import PROBLEMS
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.machine.settings import tf32_settings
from bakeoff.harness.ops import BASELINE, REGISTRY
from bakeoff.harness.ops.registry import COMPILED
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.child.jobs import Jobs

_job = vars(Jobs)["do"].register


@_job(protocol.Admit)
def _admit(jobs: Jobs, job: protocol.Admit) -> None:
    for earlier in REGISTRY.variants_of(job.op):
        if earlier.name not in (BASELINE, COMPILED):
            del REGISTRY.variants[job.op, earlier.name]
    ADD_SOLUTION[job.op](job.variant, job.path)


@_job(protocol.SizeKernelBench)
def _size_kernelbench(jobs: Jobs, job: protocol.SizeKernelBench) -> protocol.Sizes:
    with jobs.own_work(unless=(InvalidArgument,)):
        return protocol.Sizes(*questions.sizes(job.problem, job.fixed, job.max_elements, job.odd))


@_job(protocol.AboutKernelBench)
def _about_kernelbench(jobs: Jobs, job: protocol.AboutKernelBench) -> protocol.About:
    with jobs.own_work(unless=(InvalidArgument,)):
        obstacle, can_be_tried = questions.obstacle_of(job.op)
        mode = questions.mode_of(job.op)
    models, tf32 = MODELS[job.op], tf32_settings(jobs.device.torch)
    return protocol.About(obstacle, can_be_tried, tf32, mode, not models.is_training, models.is_random)


@_job(protocol.DescribeWeights)
def _describe_weights(jobs: Jobs, job: protocol.DescribeWeights) -> tuple[str, bool] | None:
    return jobs.attempt(job.variant, partial(questions.weights, job.op, job.variant))[0]


@_job(protocol.CheckAsKernelBench)
def _check_as_kernelbench(jobs: Jobs, job: protocol.CheckAsKernelBench) -> tuple[bool, str, int | None] | None:
    return jobs.attempt(job.variant, partial(questions.their_check, job.op, job.variant))[0]


@_job(protocol.FindLayouts)
def _find_layouts(jobs: Jobs, job: protocol.FindLayouts) -> dict[str, str]:
    with jobs.own_work():
        return PROBLEMS[job.op].layouts(job.workload, job.sizes)


@_job(protocol.AboutDefinition)
def _about_definition(jobs: Jobs, job: protocol.AboutDefinition) -> protocol.About:
    return protocol.About("", True, tf32_settings(jobs.device.torch), is_random=PROBLEMS[job.op].is_random)


@_job(protocol.CheckAsTheirDriver)
def _check_as_their_driver(jobs: Jobs, job: protocol.CheckAsTheirDriver) -> dict[str, Any] | None:
    return jobs.attempt(job.variant, partial(their_check, job.op, job.variant, job.workload))[0]
