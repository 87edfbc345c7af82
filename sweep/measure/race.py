"""One task from start to end: who can run, verify, tune, time, and check again."""

import contextlib
import itertools
import json
import statistics

from sweep.backends import Backend, Config, Operands
from sweep.backends.grid import overlay
from sweep.job import Job, Phase, Suspect
from sweep.measure.arena import Arena, Damaged, Entry, bytes_needed
from sweep.measure.blame import Blame
from sweep.measure.device import Device
from sweep.measure.rounds import interleave, search
from sweep.outcome import Outcome, Result, Verdict
from sweep.problem import Contender, Task

ALL_CONFIGS = "*"  # the suspect while a backend compiles its candidates side by side


class Race:
    def __init__(self, task: Task, job: Job, device: Device, backends: dict[str, Backend], blame: Blame) -> None:
        """`backends` lacks those that did not load; `blame` holds their verdicts."""
        self._task, self._job, self._device, self._backends, self._blame = task, job, device, backends, blame
        self._problem = task.problem

    def run(self) -> Outcome:
        names = [name for name in dict.fromkeys(c.backend for c in self._task.contenders) if self._can_run(name)]
        if names and (refusal := self._refusal(names)):
            self._blame.verdicts.update(dict.fromkeys(map(Suspect, names), refusal))
            names = []
        if not names:
            return Outcome({c: Result(verdict=self._verdict(c.backend)) for c in self._task.contenders})
        with contextlib.suppress(Damaged):
            return self._measure(names, watchful=False)
        return self._measure(names, watchful=True)

    def _verdict(self, backend: str, config: str | None = None) -> Verdict | None:
        return self._blame.verdicts.get(Suspect(backend, config))

    def _can_run(self, name: str) -> bool:
        if not self._verdict(name):
            with self._blame.on(Suspect(name), Phase.COMPILE):
                self._backends[name].check(self._problem, self._device.torch)
        return not self._verdict(name)

    def _refusal(self, names: list[str]) -> Verdict | None:
        packers = sum(self._backends[name].packs for name in names)
        needed, free = bytes_needed(self._problem, self._device, packers), self._device.free_bytes()
        seconds, limit = self._device.slowest_step_s(self._problem), self._job.max_call_s
        # Too slow comes first, so that a machine which skips the large shapes anyway does not fail for its memory too;
        # but no larger max_call_s helps a shape whose operands alone do not fit.
        if seconds > limit and self._problem.bytes <= free:
            reason = f"one call or its check would take about {seconds:.2g} s; raise max_call_s (now {limit:g})"
            return Verdict("skipped", reason)
        if needed > free:
            reason = f"needs about {needed:,} bytes ({needed / 1e9:,.1f} GB) with references and rotating copies"
            return Verdict("oom", f"{reason}; {free / 1e9:,.1f} GB are free")
        return None

    def _configs(self, name: str, operands: Operands) -> list[Config]:
        offered = iter(self._backends[name].configs(self._problem, operands))
        if (default := next(offered, None)) is None:
            raise ValueError("configs() gave no config")
        if grid := next((spec.grid for spec in self._job.backends if spec.name == name), ()):
            return [overlay(default, changes) for changes in grid]
        return [default, *offered] if Contender(name, True) in self._task.contenders else [default]

    def _entries(self, name: str, arena: Arena) -> list[Entry]:
        """The default first, then the other candidates if this backend is being tuned."""
        backend, operands = self._backends[name], arena.workspace.operands[0]
        entries: dict[str, Entry] = {}
        with self._blame.on(Suspect(name), Phase.COMPILE):
            for config in self._configs(name, operands):
                text = json.dumps(config, sort_keys=True)
                entries[text] = Entry(Suspect(name, text), backend, config)
        if self._verdict(name):
            return []
        if not self._verdict(name, ALL_CONFIGS):
            # A fault here costs no row: each config is then built alone, and the guilty one fails again.
            with self._blame.on(Suspect(name, ALL_CONFIGS), Phase.COMPILE):
                backend.compile(self._problem, [e.config for e in entries.values() if not arena.failed(e)], operands)
        return list(entries.values())

    def _measure(self, names: list[str], watchful: bool) -> Outcome:
        arena = Arena(self._problem, self._device, self._blame, self._job.method.seed, watchful)
        entries = {name: self._entries(name, arena) for name in names}
        for entry in itertools.chain(*entries.values()):
            arena.admit(entry)

        # The default competes in the final rounds even when only the tuned row was asked for.
        finalists = {name: found[:1] for name, found in entries.items()}
        searched: dict[Entry, list[float]] = {}
        for name in names:
            if Contender(name, True) in self._task.contenders:
                best, samples = search(entries[name], arena.sample, self._job.method)
                searched.update(zip(entries[name], samples, strict=True))
                if best and best not in finalists[name]:
                    finalists[name].append(best)

        field = list(itertools.chain(*finalists.values()))
        self._device.settle()
        timed = dict(zip(field, interleave(field, arena.sample, self._job.method), strict=True))
        clock, shared = self._device.clock_mhz(), self._device.shared()
        arena.recheck(field)

        outcome = Outcome({}, ran=True, sm_clock_mhz=clock, gpu_shared=shared)
        outcome.peak_tflops = self._device.peak_flops(self._problem.dtype) / 1e12
        for contender in self._task.contenders:
            mine = finalists.get(contender.backend, [])[: None if contender.autotune else 1]
            results = [self._result(entry, timed[entry]) for entry in mine]
            outcome.results[contender] = min(
                results, key=_rank, default=Result(verdict=self._verdict(contender.backend))
            )
            if contender.autotune:
                outcome.trials[contender] = [self._result(e, searched[e]) for e in entries.get(contender.backend, [])]
        return outcome

    def _result(self, entry: Entry, samples: list[float]) -> Result:
        config = entry.suspect.config
        if verdict := self._blame.verdicts.get(entry.suspect):
            return Result(config, verdict, verdict.error_ratio, kernel=entry.kernel)
        assert entry.timer
        return Result(config, None, entry.error_ratio, samples, entry.timer.name, entry.timer.cache, entry.kernel)


def _rank(result: Result) -> float:
    return statistics.median(result.samples_us) if result.samples_us else float("inf")
