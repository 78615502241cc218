"""What a worker does for `check`, besides measuring. Importing this adds the jobs to those that a worker knows."""

from functools import partial
from typing import Any

from bakeoff.harness.check.kernelbench import questions
from bakeoff.harness.check.trace_json.own_check import their_check
from bakeoff.harness.check.trace_json.reader import PROBLEMS
from bakeoff.harness.common import InvalidArgument
from bakeoff.harness.common.machine.settings import tf32_settings
from bakeoff.harness.workers import protocol
from bakeoff.harness.workers.child.jobs import Jobs

_job = vars(Jobs)["do"].register


@_job(protocol.SizeKernelBench)
def _size_kernelbench(jobs: Jobs, job: protocol.SizeKernelBench) -> protocol.Sizes:
    with jobs.own_work(unless=(InvalidArgument,)):
        return protocol.Sizes(*questions.sizes(job.problem, job.fixed, job.max_elements, job.odd))


@_job(protocol.AboutKernelBench)
def _about_kernelbench(jobs: Jobs, job: protocol.AboutKernelBench) -> protocol.About:
    with jobs.own_work(unless=(InvalidArgument,)):
        obstacle, can_be_tried = questions.obstacle_of(job.op)
        mode = questions.mode_of(job.op)
    return protocol.About(obstacle, can_be_tried, tf32_settings(jobs.device.torch), mode)


@_job(protocol.DescribeWeights)
def _describe_weights(jobs: Jobs, job: protocol.DescribeWeights) -> str | None:
    return jobs.attempt(job.variant, partial(questions.weights, job.op, job.variant))[0]


@_job(protocol.CheckAsKernelBench)
def _check_as_kernelbench(jobs: Jobs, job: protocol.CheckAsKernelBench) -> bool | None:
    return jobs.attempt(job.variant, partial(questions.passes_their_check, job.op, job.variant))[0]


@_job(protocol.AboutDefinition)
def _about_definition(jobs: Jobs, job: protocol.AboutDefinition) -> protocol.About:
    obstacle = "the reference draws random numbers" if PROBLEMS[job.op].is_random else ""
    return protocol.About(obstacle, not obstacle, tf32_settings(jobs.device.torch))


@_job(protocol.CheckAsTheirDriver)
def _check_as_their_driver(jobs: Jobs, job: protocol.CheckAsTheirDriver) -> dict[str, Any] | None:
    return jobs.attempt(job.variant, partial(their_check, job.op, job.variant, job.workload))[0]
