"""One task from start to end: who can run, verify, tune, time, and check again."""

import functools
import statistics

from sweep.backends import Backend
from sweep.backends.quantizing import for_problem
from sweep.job import Job, Phase, Suspect
from sweep.measure.arena import Arena, Damaged, Entry, bytes_needed
from sweep.measure.blame import Blame
from sweep.measure.device import Device
from sweep.measure.memory import Memory
from sweep.measure.rounds import interleave
from sweep.measure.team import Team
from sweep.measure.values import quantization_error
from sweep.outcome import Outcome, Result, Verdict
from sweep.problem import Contender, Task

EASE = (1, 4)  # rounds that end under a power cap are taken again, with rests this many times as long


class Dethroned(Exception):
    """A winner has failed after its search, or in a later run. The race starts again without it."""


class Race:
    def __init__(
        self,
        task: Task,
        job: Job,
        device: Device,
        backends: dict[str, Backend],
        blame: Blame,
        memory: Memory | None = None,
    ) -> None:
        """`backends` lacks those that did not load; `blame` holds their verdicts."""
        self._task, self._job, self._device, self._blame = task, job, device, blame
        self._backends = {name: for_problem(backend, task.problem) for name, backend in backends.items()}
        self._problem, self._memory = task.problem, memory

    def run(self) -> Outcome:
        names = [name for name in dict.fromkeys(c.backend for c in self._task.contenders) if self._can_run(name)]
        if names and (refusal := self._refusal(names)):
            self._blame.verdicts.update(dict.fromkeys(map(Suspect, names), refusal))
            names = []
        if not names:
            return Outcome({c: Result(verdict=self._verdict(c.backend)) for c in self._task.contenders})
        watchful = False
        while True:
            try:
                return self._measure(names, watchful)
            except Damaged:
                if watchful:
                    raise
                watchful = True
            except Dethroned:
                pass

    def _verdict(self, backend: str) -> Verdict | None:
        return self._blame.verdicts.get(Suspect(backend))

    def _can_run(self, name: str) -> bool:
        if not self._verdict(name):
            with self._blame.on(Suspect(name), Phase.COMPILE):
                self._backends[name].check(self._problem, self._device.torch)
        return not self._verdict(name)

    def _refusal(self, names: list[str]) -> Verdict | None:
        packers = sum(self._backends[name].packs for name in names)
        needed, free = bytes_needed(self._problem, self._device, self._job.method, packers), self._device.free_bytes()
        seconds, limit = self._device.slowest_step_s(self._problem), self._job.max_call_s
        # Too slow comes first, so that a machine which skips the large shapes anyway does not fail for its memory too;
        # but no larger max_call_s helps a shape whose operands alone do not fit.
        if seconds > limit and self._problem.stored_bytes <= free:
            reason = f"one call or its check would take about {seconds:.2g} s; raise max_call_s (now {limit:g})"
            return Verdict("skipped", reason)
        if needed > free:
            reason = f"needs about {needed:,} bytes ({needed / 1e9:,.1f} GB) with references and rotating copies"
            return Verdict("oom", f"{reason}; {free / 1e9:,.1f} GB are free")
        return None

    def _team(self, name: str, arena: Arena) -> Team:
        grid = next((spec.grid for spec in self._job.backends if spec.name == name), ())
        tuned = Contender(name, True) in self._task.contenders
        return Team(name, self._backends[name], grid, tuned, arena, self._blame, self._job.method, self._memory)

    def _final_rounds(self, field: list[Entry], arena: Arena) -> list[list[float]]:
        method = self._job.method
        if method.load == "sustained":
            return interleave(field, functools.partial(arena.sample, sustained=True), method)
        for ease in EASE:
            self._device.settle(ease)
            samples = interleave(field, arena.sample, method)
            clock = self._device.clock()
            if not clock.power_capped:
                break
        for entry in field:
            entry.clock = clock
        return samples

    def _measure(self, names: list[str], watchful: bool) -> Outcome:
        arena = Arena(self._problem, self._device, self._blame, self._job.method, watchful)
        teams = {name: self._team(name, arena) for name in names}
        for team in teams.values():
            team.qualify()

        field = [entry for team in teams.values() for entry in team.finalists]
        timed = dict(zip(field, self._final_rounds(field, arena), strict=True))
        outcome = Outcome({}, ran=True, gpu_shared=self._device.shared())
        outcome.peak_tflops = self._device.peak_for(self._problem) / 1e12
        outcome.quant_error = quantization_error(self._problem.dtype, self._problem.act_dtype)
        arena.recheck(field)
        if any(team.winner and arena.failed(team.winner) for team in teams.values()):
            raise Dethroned

        for contender in self._task.contenders:
            if contender.backend not in teams or not teams[contender.backend].finalists:
                outcome.results[contender] = Result(verdict=self._verdict(contender.backend))
                continue
            team = teams[contender.backend]
            finalists = team.finalists[: None if contender.autotune else 1]
            outcome.results[contender] = best = min((arena.result(e, timed[e]) for e in finalists), key=_rank)
            if contender.autotune:
                best.remembered = bool(team.recalled)
                outcome.trials[contender] = trials = team.trials(timed)
                if not outcome.gpu_shared:
                    team.remember(trials)
        return outcome


def _rank(result: Result) -> float:
    return statistics.median(result.samples_us) if result.samples_us else float("inf")
