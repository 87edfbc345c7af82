"""One backend's part in a race: its candidates, and which of them reach the final rounds."""

import dataclasses
import json
from collections.abc import Sequence

from sweep.backends import Backend, Config
from sweep.backends.grid import contending
from sweep.job import Method, Phase, Suspect
from sweep.measure.arena import Arena, Entry
from sweep.measure.blame import Blame
from sweep.measure.memory import Memory
from sweep.measure.rounds import promising, search
from sweep.outcome import Result

ALL_CONFIGS = "*"  # the suspect while a backend compiles its candidates side by side
HEAT = 20  # candidates at a time, since each holds a graph and perhaps its own copies of the weights


class Team:
    def __init__(
        self,
        name: str,
        backend: Backend,
        grid: Sequence[Config],
        tuned: bool,
        arena: Arena,
        blame: Blame,
        method: Method,
        memory: Memory | None,
    ) -> None:
        """Lists the entries, and compiles those that will run."""
        self._name, self._arena, self._method, self._memory = name, arena, method, memory
        problem, operands = arena.workspace.problem, arena.workspace.operands[0]
        self._entries: list[Entry] = []
        with blame.on(Suspect(name), Phase.COMPILE):
            configs = contending(backend.configs(problem, operands), grid, tuned)
            distinct = {json.dumps(config, sort_keys=True): config for config in configs}
            self._entries = [Entry(Suspect(name, text), backend, config) for text, config in distinct.items()]
        # The default competes in the final rounds even when only the tuned row was asked for. A user's grid has none.
        self.finalists = self._entries[: None if method.exhaustive else int(len(grid) <= 1)]
        self.winner: Entry | None = None
        self.recalled: list[Result] = []  # the trials of an earlier search
        self._samples: dict[Entry, list[float]] = {}
        self._recall()

        wanted = [e.config for e in (self._entries if self._searches else self.finalists) if not arena.failed(e)]
        if wanted and Suspect(name, ALL_CONFIGS) not in blame.verdicts:
            # A fault here costs no row: each config is then built alone, and the guilty one fails again.
            with blame.on(Suspect(name, ALL_CONFIGS), Phase.COMPILE):
                backend.compile(problem, wanted, operands)

    @property
    def _searches(self) -> bool:
        return len(self._entries) > len(self.finalists) and not self.winner

    def qualify(self) -> None:
        for entry in self.finalists:
            self._arena.admit(entry)
        if self._searches:
            self._search()

    def trials(self, timed: dict[Entry, list[float]]) -> list[Result]:
        samples = timed | self._samples
        return self.recalled or [self._arena.result(entry, samples.get(entry, [])) for entry in self._entries]

    def remember(self, trials: list[Result]) -> None:
        if self._memory and self.winner and not self.recalled:
            self._memory.keep(self._name, self._arena.workspace.problem, self._entries.index(self.winner), trials)

    def _recall(self) -> None:
        if self._memory and self._searches:
            configs = [entry.suspect.config for entry in self._entries]
            found = self._memory.recall(self._name, self._arena.workspace.problem, configs)
            if found and not self._arena.failed(winner := self._entries[found[0]]):
                self._choose(winner)
                self.recalled = found[1]

    def _choose(self, winner: Entry) -> None:
        self.winner = winner
        if winner not in self.finalists:
            self.finalists.append(winner)

    def _search(self) -> None:
        arena = self._arena
        for entry in self._entries:
            arena.probe(entry)
        while left := {
            entry: entry.first_call for entry in self._entries if entry.first_call and not arena.failed(entry)
        }:
            self._samples |= {entry: [span.most_s * 1e6] for entry, span in left.items()}
            if best := self._fastest(promising(left)):
                arena.admit(best)
                if not arena.failed(best):
                    self._choose(best)
                    return
        self.finalists = self._entries[:1]  # all have failed, and the row gives the first one's reason

    def _fastest(self, hopeful: list[Entry]) -> Entry | None:
        """Each heat's winner goes on to the next."""
        leader: list[Entry] = []
        for start in range(0, len(hopeful), HEAT):
            heat = leader + hopeful[start : start + HEAT]
            # Stand-ins, with short timers of their own that go when the heat ends.
            rivals = [dataclasses.replace(entry, timer=None) for entry in heat]
            best, samples = search(rivals, self._arena.trial, self._method)
            self._samples |= {entry: each for entry, each in zip(heat, samples, strict=True) if each}
            leader = [heat[rivals.index(best)]] if best else []
        return leader[0] if leader else None
