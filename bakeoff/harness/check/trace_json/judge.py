"""Judges the solutions of a FlashInfer-Trace or SOL-ExecBench definition."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd

from bakeoff.harness.check.judge import Judge, Options
from bakeoff.harness.check.trace_json.definition import keys_of, read_definition
from bakeoff.harness.check.trace_json.solution import files_beside, read_solution
from bakeoff.harness.check.trace_json.workloads import by_size, read_workloads, within, workload_file
from bakeoff.harness.check.verdicts import INCONCLUSIVE, RIGHT, WRONG
from bakeoff.harness.common import Failure, InvalidArgument, Kind, Status
from bakeoff.harness.ops import BASELINE, Case, Signature, Trial
from bakeoff.harness.workers import WorkerLost
from bakeoff.harness.workers.protocol import AboutDefinition, CheckAsTheirDriver


class TraceJsonJudge(Judge):
    reader = "trace_json"

    @staticmethod
    def files_of(problem: Path, solution: Path, options: Options) -> list[Path]:
        with suppress(InvalidArgument):  # judging it will say what is wrong
            workloads = workload_file(read_definition(problem), options.workload)
            return [problem, solution, *filter(None, [workloads]), *files_beside(solution, read_solution(solution))]
        return [problem, solution]

    def _judge(self) -> None:
        options, self._definition = self._options, read_definition(self._problem)
        self._reject_the_malformed()
        if not self._by_name:
            return
        file = workload_file(self._definition, options.workload)
        every = read_workloads(self._definition, file, options.set)
        self._workloads = within(self._definition, every, options.max_elements)
        for path in {file.path for workload in every.values() for file in workload.files.values()}:
            self._worker.share(path)
        reading = {"workload": file, "set": dict(options.set), "max_elements": options.max_elements}
        op = self._read(self._definition.name, list(self._by_name), options.compile and options.timed, **reading)
        about, cases = self._ask(AboutDefinition(op.name)), {at: self._case(op, at) for at in self._workloads}
        left_out = f", which leaves out {len(every) - len(cases)} larger ones" * (len(cases) < len(every))
        for judgement in self._by_name.values():
            judgement.reason, judgement.tf32 = about.obstacle, about.tf32
            judgement.sizes = f"{len(cases)} workload{'s' * (len(cases) > 1)}{left_out}"
            judgement.format = "FlashInfer" if next(iter(every.values())).is_flashinfers else "SOL-ExecBench"
        if not about.can_be_tried:
            return

        trials = self._trials(op)
        runner = self._try(trials, can_tell=True)
        for name in self._right():
            if (judged := runner.tally[name][Status.OK]) < len(trials):
                self._by_name[name].sizes += f"; {len(trials) - judged} of {len(trials)} inputs could not be judged"
        for name, judgement in self._by_name.items():
            if judgement.verdict != INCONCLUSIVE:
                self._repeat_their_check(op, name)
        if options.timed and self._right():
            self._keep_times(self._time(list(cases.values())), cases)
        if options.other_sizes and self._right():
            self._try_other_sizes(op)

    def _reject_the_malformed(self) -> None:
        for name, judgement in list(self._by_name.items()):
            try:
                read_solution(Path(judgement.solution))
            except InvalidArgument as error:
                judgement.verdict, judgement.status, judgement.reason = WRONG, str(Status.ERROR), f"error: {error}"
                judgement.failure = Failure(Kind.BUILD, details=str(error))
                del self._by_name[name]

    def _described(self, case: Case) -> str:
        keys, given = keys_of(self._definition), dict(case.args)
        sizes = "".join(f" {axis}={given[keys[axis]]}" for axis in self._definition.variables)
        return f"workload {self._workloads[case.workload].uuid}{sizes} data={case.data} seed={case.seed}"

    def _case(self, op: Signature, number: int, odd: bool = False, **others: Any) -> Case:
        keys, sizes = keys_of(self._definition), self._workloads[number].sizes
        given = {keys[axis]: size + 1 | 1 if odd else size for axis, size in sizes.items()}
        return op.case(given | {"workload": number, "seed": self._options.seed} | others)

    def _trials(self, op: Signature) -> list[Trial]:
        """Every workload as it is given, the smallest first, and one of a middle size with its values changed."""
        numbers = by_size(self._definition, self._workloads)
        _, *changes = next(arg.choices for arg in op.args if arg.name == "data")
        seeds, middle = enumerate(changes, start=self._options.seed + 1), numbers[(len(numbers) - 1) // 2]
        changed = [self._case(op, middle, data=how, seed=seed) for seed, how in seeds]
        return [
            *(Trial(self._case(op, at)) for at in numbers),
            *(Trial(one, swap=one is changed[0]) for one in changed),
        ]

    def _repeat_their_check(self, op: Signature, name: str) -> None:
        """After a call that raised, crashed or hung, the later workloads count as failed too."""
        judgement, answer = self._by_name[name], None
        for at, (number, workload) in enumerate(self._workloads.items()):
            if answer is not None or not at:
                answer = None
                with suppress(WorkerLost):
                    answer = self._ask(CheckAsTheirDriver(op.name, name, number))
            judgement.workloads.append({"workload": workload.data, "passes_own_check": False} | (answer or {}))
        judgement.passes_own_check = all(one["passes_own_check"] for one in judgement.workloads)

    def _keep_times(self, times: pd.DataFrame, cases: dict[int, Case]) -> None:
        for name, judgement in self._by_name.items():
            for own, case in zip(judgement.workloads, cases.values(), strict=False):
                if judgement.verdict == RIGHT and not times.loc[case.key, [name, BASELINE]].isna().any():
                    own |= {"time_us": times.at[case.key, name], "reference_us": times.at[case.key, BASELINE]}

    def _try_other_sizes(self, op: Signature) -> None:
        smallest = by_size(self._definition, self._workloads)[0]
        if not self._definition.variables:
            return
        with suppress(InvalidArgument, WorkerLost):  # the definition itself does not take those sizes
            case = self._case(op, smallest, odd=True)
            for name, message in self._failures_at_other_sizes(Trial(case)).items():
                self._by_name[name].at_other_sizes = f"like {self._described(case)}: {message}"
