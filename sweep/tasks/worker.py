"""The Ray actor that owns one GPU.

It never touches the device itself: a child process does. So a dead child is a kernel's doing and has a culprit, while a
dead actor is the cluster's doing and blames nobody.
"""

import contextlib
from pathlib import Path
from typing import Any

from sweep.cache import node_cache
from sweep.errors import SweepError
from sweep.job import Job, Phase, Suspect, WorkerInfo
from sweep.outcome import Outcome, Verdict
from sweep.problem import Task
from sweep.tasks.head_start import HeadStart, cores_environment
from sweep.tasks.process import Fault, MeasuringProcess


class WorkerUnfit(SweepError):
    """The worker cannot measure anything."""


class Worker:
    def __init__(self, job: Job, sharing: int) -> None:
        """`sharing` is the number of workers on this node, which divide its cores."""
        self._job, self._sharing = job, sharing
        self._server = job.fork_server
        self._process: MeasuringProcess | None = None
        self._unloadable: dict[Suspect, Verdict] = {}
        self._log: list[str] = []

    def start(self) -> WorkerInfo:
        info = self._ask(None)
        if isinstance(info, Verdict):
            raise WorkerUnfit(info.reason)
        return info

    def run(self, task: Task) -> Outcome:
        answer = self._ask(task)
        outcome = Outcome.all(task.contenders, answer) if isinstance(answer, Verdict) else answer
        outcome.log, self._log = "".join(self._log), []
        return outcome

    def retire(self) -> None:
        """Let go of the device's memory, but keep holding it in Ray so that it is not handed out again."""
        if self._process:
            self._process.kill()

    def ping(self) -> None:
        """Returns once Ray has found the worker a place."""

    def activity(self) -> str | None:
        """What the worker is busy with. Answered on a thread of its own."""
        suspect, phase = self._process.step if self._process else (None, Phase.LOAD)
        return f"{suspect.backend} is {phase.value}" if suspect else None

    def _ask(self, task: Task | None) -> Any:
        """Ask again after each fault, without its culprit. Returns a Verdict if nobody can be left out."""
        verdicts = dict(self._unloadable)
        forgiven: set[Suspect | None] = set()
        while True:
            process = self._living_process()
            try:
                return process.ask((task, verdicts))
            except Fault as fault:
                # A kill from outside, or a fault between contenders, counts only if it happens twice.
                if (fault.from_outside or not fault.suspect) and fault.suspect not in forgiven:
                    forgiven.add(fault.suspect)
                elif not fault.suspect or fault.suspect in verdicts:
                    return fault.verdict._replace(reason=f"outside any contender: {fault.verdict.reason}")
                else:
                    verdicts[fault.suspect] = fault.verdict
                    if fault.phase is Phase.LOAD:
                        self._unloadable[fault.suspect] = fault.verdict
            finally:
                self._log.append(process.take_output())

    def _living_process(self) -> MeasuringProcess:
        if self._process and self._process.alive:
            return self._process
        cache = node_cache()
        self._process = self._new_process(cache)
        try:
            self._process.ask((self._job, cache))
        except Fault as fault:
            raise WorkerUnfit(f"cannot open the device: {fault.verdict.reason}") from None
        return self._process

    def _new_process(self, cache: Path) -> MeasuringProcess:
        environment = cores_environment(self._sharing)
        if self._job.device == "cpu":
            environment["CUDA_VISIBLE_DEVICES"] = ""
        if self._server:
            with contextlib.suppress(ConnectionError):  # something killed it
                return MeasuringProcess(self._job, cache, self._server, environment)
        self._head_start = HeadStart(self._job, self._sharing)
        self._server = self._head_start.address
        return MeasuringProcess(self._job, cache, self._server, environment)
