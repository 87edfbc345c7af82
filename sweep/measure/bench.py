"""A device and its loaded backends, which outlive any one task."""

import socket
from pathlib import Path

import torch

from sweep.backends import Backend
from sweep.backends.load import load, versions
from sweep.job import BackendInfo, Job, Phase, Suspect, WorkerInfo
from sweep.measure.blame import Announce, Blame, Spoiled, verdict_of
from sweep.measure.device import open_device
from sweep.measure.memory import Memory
from sweep.measure.race import Race
from sweep.outcome import Outcome, Verdict
from sweep.problem import Task


class Bench:
    """`verdicts` are the faults already known, from processes that they killed; those steps are not taken again."""

    def __init__(self, job: Job, cache: Path, announce: Announce) -> None:
        torch.set_grad_enabled(False)
        self._job, self._cache, self._announce = job, cache, announce
        self._device = open_device(job.device)
        self._backends: dict[str, Backend] = {}
        self._unloadable: dict[Suspect, Verdict] = {}
        self._versions = {spec.name: versions(spec) for spec in job.backends if spec.installed}
        here = self._device.name, self._device.driver, job.method
        conditions = {
            spec.name: repr((*here, spec.target, spec.arguments, self._versions.get(spec.name)))
            for spec in job.backends
        }
        self._memory = Memory(cache / "tuning", conditions) if job.remember else None

    def describe(self, verdicts: dict[Suspect, Verdict]) -> WorkerInfo:
        self._load([spec.name for spec in self._job.backends if spec.tunable is None], verdicts)
        backends = {}
        for spec in (spec for spec in self._job.backends if spec.installed):
            loaded = self._backends.get(spec.name)
            tunable = bool(loaded and loaded.tunable) if spec.tunable is None else spec.tunable
            backends[spec.name] = BackendInfo(tunable, self._versions[spec.name])
        device = self._device
        return WorkerInfo(
            device.name, device.uuid, socket.gethostname(), device.driver, device.bandwidth / 1e9, backends
        )

    def measure(self, task: Task, verdicts: dict[Suspect, Verdict]) -> Outcome:
        self._load([contender.backend for contender in task.contenders], verdicts)
        blame = Blame(self._device, self._announce, verdicts | self._unloadable)
        try:
            outcome = Race(task, self._job, self._device, self._backends, blame, self._memory).run()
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
                    self._backends[spec.name] = load(spec, self._cache / "code")
