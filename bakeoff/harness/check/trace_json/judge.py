"""Judges the solutions of a FlashInfer-Trace or SOL-ExecBench definition."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from bakeoff.harness.check.judge import Judge, Options
from bakeoff.harness.check.trace_json.definition import keys_of, read_definition
from bakeoff.harness.check.trace_json.solution import files_beside, read_solution
from bakeoff.harness.check.trace_json.workloads import by_size, read_workloads, within, workload_file
from bakeoff.harness.check.verdicts import INCONCLUSIVE, WRONG
from bakeoff.harness.common import Failure, InvalidArgument, Kind, Status
from bakeoff.harness.ops import BASELINE, Case, Signature, Trial
from bakeoff.harness.workers import WorkerLost
from bakeoff.harness.workers.protocol import AboutDefinition, CheckAsTheirDriver, FindLayouts


class TraceJsonJudge(Judge):
    reader = "trace_json"

    @staticmethod
    def files_of(problem: Path, solution: Path | None, options: Options) -> list[Path]:
        files = [problem, *filter(None, [solution])]
        with suppress(InvalidArgument):  # judging it will say what is wrong
            files += filter(None, [workload_file(read_definition(problem), options.workload)])
            files += files_beside(solution, read_solution(solution)) if solution else []
        return files

    def _prepare(self) -> None:
        options, self._definition = self._options, read_definition(self._problem)
        file = workload_file(self._definition, options.workload)
        self._every = read_workloads(self._definition, file, options.set)
        self._workloads = within(self._definition, self._every, options.max_elements)
        for path in {file.path for workload in self._every.values() for file in workload.files.values()}:
            self._share(path)
        reading = {"workload": file, "set": dict(options.set), "max_elements": options.max_elements}
        self._op = op = self._read(self._definition.name, options.compile and options.timed, **reading)
        self._about = self._ask(AboutDefinition(op.name))
        self._cases, self._trials = [self._case(op, at) for at in self._workloads], self._trials_of(op)

    def _judge(self) -> None:
        judgement, cases, trials = self._judgement, self._cases, self._trials
        left_out = f", which leaves out {len(self._every) - len(cases)} larger ones" * (len(cases) < len(self._every))
        judgement.tf32 = self._about.tf32
        judgement.sizes = f"{len(cases)} workload{'s' * (len(cases) > 1)}{left_out}"
        judgement.format = "FlashInfer" if next(iter(self._every.values())).is_flashinfers else "SOL-ExecBench"
        if self._is_malformed():
            return
        self._admit(self._op.name)
        if (judged := self._try(trials)) < len(trials) and self._is_right:
            judgement.sizes += f"; {len(trials) - judged} of {len(trials)} inputs could not be judged"
        if judgement.verdict != INCONCLUSIVE:
            self._repeat_their_check()
        times = self._time(cases) if self._options.timed and self._is_right else None
        for own, case in zip(judgement.workloads, cases, strict=False):
            if times is not None and not times.loc[case.key, [self._name, BASELINE]].isna().any():
                own |= {"time_us": times.at[case.key, self._name], "reference_us": times.at[case.key, BASELINE]}
        self._explain_their_check()
        if self._options.other_sizes and self._definition.variables and self._is_right:
            with suppress(InvalidArgument, WorkerLost):
                case = self._case(self._op, by_size(self._definition, self._workloads)[0], odd=True)
                self._try_at_other_sizes(Trial(case), f"like {self._described(case)}")

    def _is_malformed(self) -> bool:
        judgement = self._judgement
        try:
            read_solution(Path(judgement.solution))
        except InvalidArgument as error:
            judgement.verdict, judgement.status, judgement.reason = WRONG, str(Status.ERROR), f"error: {error}"
            judgement.failure = Failure(Kind.BUILD, details=str(error))
        return judgement.failure is not None

    def _described(self, case: Case) -> str:
        keys, given = keys_of(self._definition), dict(case.args)
        sizes = "".join(f" {axis}={given[keys[axis]]}" for axis in self._definition.variables)
        return f"workload {self._workloads[case.workload].uuid}{sizes} data={case.data} seed={case.seed}"

    def _case(self, op: Signature, number: int, odd: bool = False, **others: Any) -> Case:
        keys, sizes = keys_of(self._definition), self._workloads[number].sizes
        sizes = {axis: size + 1 | 1 if odd else size for axis, size in sizes.items()}
        layouts = {keys[name]: word for name, word in self._ask(FindLayouts(op.name, number, sizes)).items()}
        given = {keys[axis]: size for axis, size in sizes.items()}
        return op.case(given | {"workload": number, "seed": self._options.seed, "layout": layouts} | others)

    def _trials_of(self, op: Signature) -> list[Trial]:
        """Every workload as it is given, the smallest first, and one of a middle size with its values changed."""
        numbers = by_size(self._definition, self._workloads)
        _, *changes = next(arg.choices for arg in op.args if arg.name == "data")
        changes = changes[:1] if self._about.is_random else changes  # each trial then takes many calls
        seeds, middle = enumerate(changes, start=self._options.seed + 1), numbers[(len(numbers) - 1) // 2]
        changed = [self._case(op, middle, data=how, seed=seed) for seed, how in seeds]
        return [
            *(Trial(self._case(op, at)) for at in numbers),
            *(Trial(one, swap=one is changed[0]) for one in changed),
        ]

    def _repeat_their_check(self) -> None:
        """After a call that raised, crashed or hung, the later workloads count as failed too."""
        judgement, answer = self._judgement, None
        if self._about.is_random:  # it compares no single results then
            judgement.workloads = [{"workload": one.data, "passes_own_check": None} for one in self._workloads.values()]
            return
        for at, (number, workload) in enumerate(self._workloads.items()):
            if answer is not None or not (at or self._cannot_run):
                answer = None
                with suppress(WorkerLost):
                    answer = self._ask(CheckAsTheirDriver(self._op.name, self._name, number))
            judgement.workloads.append({"workload": workload.data, "passes_own_check": False} | (answer or {}))
        judgement.passes_own_check = all(one["passes_own_check"] for one in judgement.workloads)
