"""A device and its loaded backends, which outlive any one task."""

import contextlib
import socket
from pathlib import Path

import torch

from sweep.backends import Backend, Unsupported
from sweep.backends.load import load, versions
from sweep.job import BackendInfo, Job, Phase, Suspect, WorkerInfo
from sweep.measure.blame import Announce, Blame, Spoiled, verdict_of
from sweep.measure.device import open_device
from sweep.measure.race import Race
from sweep.outcome import Outcome, Verdict
from sweep.problem import Problem, Task


class Bench:
    """`verdicts` are the faults already known, from processes that they killed; those steps are not taken again."""

    def __init__(self, job: Job, scratch: Path, announce: Announce) -> None:
        torch.set_grad_enabled(False)
        self._job, self._scratch, self._announce = job, scratch, announce
        self._device = open_device(job.device)
        self._backends: dict[str, Backend] = {}
        self._unloadable: dict[Suspect, Verdict] = {}

    def describe(self, verdicts: dict[Suspect, Verdict]) -> WorkerInfo:
        self._load([spec.name for spec in self._job.backends if spec.tunable is None], verdicts)
        backends = {}
        for spec in (spec for spec in self._job.backends if spec.installed):
            loaded = self._backends.get(spec.name)
            tunable = bool(loaded and loaded.tunable) if spec.tunable is None else spec.tunable
            backends[spec.name] = BackendInfo(tunable, versions(spec))
        device = self._device
        return WorkerInfo(
            device.name, device.uuid, socket.gethostname(), device.driver, device.bandwidth / 1e9, backends
        )

    def measure(self, task: Task, verdicts: dict[Suspect, Verdict]) -> Outcome:
        self._load([contender.backend for contender in task.contenders], verdicts)
        blame = Blame(self._device, self._announce, verdicts | self._unloadable)
        try:
            outcome = Race(task, self._job, self._device, self._backends, blame).run()
        except Spoiled:
            raise
        except Exception as error:
            verdict = verdict_of(error)
            raise Spoiled(None, verdict, fatal=True) from error
        self._device.release()
        return outcome

    def _load(self, names: list[str], verdicts: dict[Suspect, Verdict]) -> None:
        blame = Blame(self._device, self._announce, self._unloadable)
        for spec in self._job.backends:
            suspect = Suspect(spec.name)
            if spec.name in names and spec.name not in self._backends and suspect not in verdicts | self._unloadable:
                with blame.on(suspect, Phase.LOAD):
                    backend = load(spec, self._scratch)
                    if not spec.grid and len(coming := self._coming(backend)) > 1:
                        backend.foresee(coming, self._job.tuned, self._device.torch)
                    self._backends[spec.name] = backend

    def _coming(self, backend: Backend) -> list[Problem]:
        if type(backend).foresee is Backend.foresee:  # it would do nothing with them
            return []
        accepted = []
        for problem in self._job.preview:
            with contextlib.suppress(Unsupported):
                backend.check(problem, self._device.torch)
                accepted.append(problem)
        return accepted
