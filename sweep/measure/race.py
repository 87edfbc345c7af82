"""One task from start to end: who can run, verify, tune, time, and check again."""

import dataclasses
import functools
import json
import statistics

from sweep.backends import Backend
from sweep.backends.grid import contending
from sweep.job import Job, Phase, Suspect
from sweep.measure.arena import Arena, Damaged, Entry, bytes_needed
from sweep.measure.blame import Blame
from sweep.measure.device import Device
from sweep.measure.memory import Memory
from sweep.measure.rounds import interleave, promising, search
from sweep.outcome import Outcome, Result, Verdict
from sweep.problem import Contender, Task

ALL_CONFIGS = "*"  # the suspect while a backend compiles its candidates side by side
EASE = (1, 4)  # rounds that end under a power cap are taken again, with rests this many times as long


@dataclasses.dataclass
class Team:
    """One backend's part in a race."""

    name: str
    tuned: bool
    entries: list[Entry] = dataclasses.field(default_factory=list)  # the default first
    finalists: list[Entry] = dataclasses.field(default_factory=list)
    winner: Entry | None = None  # of its search, now or earlier
    samples: dict[Entry, list[float]] = dataclasses.field(default_factory=dict)  # from the search
    recalled: list[Result] | None = None  # the trials of the earlier search

    @property
    def searches(self) -> bool:
        return len(self.entries) > len(self.finalists) and not self.winner

    def choose(self, winner: Entry) -> None:
        self.winner = winner
        if winner not in self.finalists:
            self.finalists.append(winner)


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
        self._task, self._job, self._device, self._backends, self._blame = task, job, device, backends, blame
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

    def _verdict(self, backend: str, config: str | None = None) -> Verdict | None:
        return self._blame.verdicts.get(Suspect(backend, config))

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
        if seconds > limit and self._problem.bytes <= free:
            reason = f"one call or its check would take about {seconds:.2g} s; raise max_call_s (now {limit:g})"
            return Verdict("skipped", reason)
        if needed > free:
            reason = f"needs about {needed:,} bytes ({needed / 1e9:,.1f} GB) with references and rotating copies"
            return Verdict("oom", f"{reason}; {free / 1e9:,.1f} GB are free")
        return None

    def _team(self, name: str, arena: Arena) -> Team:
        """Its entries, compiled."""
        backend, operands = self._backends[name], arena.workspace.operands[0]
        grid = next((spec.grid for spec in self._job.backends if spec.name == name), ())
        team = Team(name, tuned=Contender(name, True) in self._task.contenders)
        with self._blame.on(Suspect(name), Phase.COMPILE):
            configs = contending(backend.configs(self._problem, operands), grid, team.tuned)
            distinct = {json.dumps(config, sort_keys=True): config for config in configs}
            team.entries = [Entry(Suspect(name, text), backend, config) for text, config in distinct.items()]
        # The default competes in the final rounds even when only the tuned row was asked for. A user's grid has none.
        team.finalists = team.entries[: None if self._job.method.exhaustive else int(len(grid) <= 1)]
        if self._memory and team.searches:
            recalled = self._memory.recall(name, self._problem, [entry.suspect.config for entry in team.entries])
            if recalled and not arena.failed(team.entries[recalled[0]]):
                team.choose(team.entries[recalled[0]])
                team.recalled = recalled[1]
        wanted = [
            entry.config for entry in (team.entries if team.searches else team.finalists) if not arena.failed(entry)
        ]
        if wanted and not self._verdict(name, ALL_CONFIGS):
            # A fault here costs no row: each config is then built alone, and the guilty one fails again.
            with self._blame.on(Suspect(name, ALL_CONFIGS), Phase.COMPILE):
                backend.compile(self._problem, wanted, operands)
        return team

    def _search(self, team: Team, arena: Arena) -> None:
        for entry in team.entries:
            arena.probe(entry)
        # The default's timer is for the final rounds, and candidates must be compared in samples of one length.
        rivals = {dataclasses.replace(entry, timer=None): entry for entry in team.entries}
        while not team.winner and (left := {r: r.first_call for r in rivals if r.first_call and not arena.failed(r)}):
            team.samples |= {rivals[rival]: [span.most_s * 1e6] for rival, span in left.items()}
            hopeful = promising(left)
            best, samples = search(hopeful, arena.trial, self._job.method)
            team.samples |= {rivals[rival]: each for rival, each in zip(hopeful, samples, strict=True) if each}
            if best:
                arena.admit(rivals[best])
                if not arena.failed(best):
                    team.choose(rivals[best])
        team.finalists = team.finalists or team.entries[:1]  # all have failed, and the row gives the first one's reason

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
            for entry in team.finalists:
                arena.admit(entry)
            if team.searches:
                self._search(team, arena)

        field = [entry for team in teams.values() for entry in team.finalists]
        timed = dict(zip(field, self._final_rounds(field, arena), strict=True))
        outcome = Outcome({}, ran=True, gpu_shared=self._device.shared())
        outcome.peak_tflops = self._device.peak_flops(self._problem.dtype) / 1e12
        arena.recheck(field)
        if any(team.winner and arena.failed(team.winner) for team in teams.values()):
            raise Dethroned

        for contender in self._task.contenders:
            team = teams.get(contender.backend, Team(contender.backend, tuned=False))
            results = [self._result(e, timed[e]) for e in team.finalists[: None if contender.autotune else 1]]
            best = min(results, key=_rank, default=Result(verdict=self._verdict(team.name)))
            outcome.results[contender] = best
            if contender.autotune:
                best.remembered = bool(team.recalled)
                samples = timed | team.samples
                trials = team.recalled or [self._result(entry, samples.get(entry, [])) for entry in team.entries]
                outcome.trials[contender] = trials
                if self._memory and team.winner and not team.recalled and not outcome.gpu_shared:
                    self._memory.keep(team.name, self._problem, team.entries.index(team.winner), trials)
        return outcome

    def _result(self, entry: Entry, samples: list[float]) -> Result:
        result = Result(entry.suspect.config, kernel=entry.kernel)
        if verdict := self._blame.verdicts.get(entry.suspect):
            result.verdict, result.error_ratio = verdict, verdict.error_ratio
            return result
        result.error_ratio, result.samples_us = entry.error_ratio, samples
        if entry.timer and entry.clock:
            result.timer, result.cache, result.host_us = entry.timer.name, entry.timer.cache, entry.timer.host_us()
            result.sm_clock_mhz, result.throttle = entry.clock
        return result


def _rank(result: Result) -> float:
    return statistics.median(result.samples_us) if result.samples_us else float("inf")
