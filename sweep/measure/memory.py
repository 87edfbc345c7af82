"""Searches that this node has made before. Only the choice is reused: the winner is verified and timed every time."""

import contextlib
import dataclasses
import json
import os
from collections.abc import Mapping
from pathlib import Path

from sweep.outcome import Result, Verdict
from sweep.problem import Problem, digest


class Memory:
    def __init__(self, folder: Path, conditions: Mapping[str, str]) -> None:
        """For each backend, `conditions` is all that its search depends on, but for the problem and the candidates."""
        self._folder, self._conditions = folder, conditions

    def _file(self, backend: str, problem: Problem, configs: list[str | None]) -> Path:
        return self._folder / f"{digest(json.dumps([self._conditions[backend], problem.id, configs]))}.json"

    def recall(self, backend: str, problem: Problem, configs: list[str | None]) -> tuple[int, list[Result]] | None:
        """The winner's place among `configs`, and what became of each."""
        try:
            winner, trials = json.loads(self._file(backend, problem, configs).read_text())
        except (OSError, ValueError):
            return None
        return winner, [Result(**each | {"verdict": each["verdict"] and Verdict(*each["verdict"])}) for each in trials]

    def keep(self, backend: str, problem: Problem, winner: int, trials: list[Result]) -> None:
        if any(trial.status not in ("ok", "unsupported") for trial in trials):
            return  # a failure may not repeat, and one that does should be seen again
        path = self._file(backend, problem, [trial.config for trial in trials])
        draft = path.with_suffix(f".{os.getpid()}")
        with contextlib.suppress(OSError):  # a full disk costs only the next search
            self._folder.mkdir(exist_ok=True)
            draft.write_text(json.dumps([winner, [vars(dataclasses.replace(t, remembered=True)) for t in trials]]))
            draft.replace(path)
