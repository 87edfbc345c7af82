"""One problem's operands and references, and the checks that a config must pass on them."""

import math
import time
from contextlib import AbstractContextManager
from dataclasses import dataclass

from torch import Tensor

from sweep.backends import Backend, Call, Config
from sweep.formats import FORMATS
from sweep.job import Phase, Suspect
from sweep.measure.blame import Blame, Spoiled
from sweep.measure.contract import impose_contract
from sweep.measure.device import Device
from sweep.measure.operands import Workspace
from sweep.measure.timers import Timer, copies_needed, invoke, make_timer
from sweep.measure.verify import Reference
from sweep.outcome import Verdict
from sweep.problem import Problem


@dataclass(eq=False)
class Entry:
    """One config of one backend."""

    suspect: Suspect
    backend: Backend
    config: Config
    timer: Timer | None = None  # set once the entry has been verified
    error_ratio: float = 0.0
    kernel: str | None = None


def bytes_needed(problem: Problem, device: Device, packers: int) -> int:
    """The rotating copies and the probe, two fp32 references, contenders' own weights and outputs, and temporaries."""
    copies, results = copies_needed(problem, device), problem.batch * problem.m * problem.n
    own_outputs = (copies + 1) * FORMATS[problem.out_dtype].size
    operands = (copies + 1) * problem.bytes * (1 + packers)
    return operands + results * (8 + own_outputs) + 40 * min(device.chunk, problem.bytes)


class Damaged(Exception):
    """Somebody wrote where they should not during the timed rounds. A `watchful` arena can tell who."""


class Arena:
    def __init__(self, problem: Problem, device: Device, blame: Blame, seed: int, watchful: bool = False) -> None:
        self._problem, self._device, self._blame, self._watchful = problem, device, blame, watchful
        self._arithmetic_s = problem.flops / device.peak_flops(problem.dtype)
        self._probe = Workspace(problem, device, 1, seed, exact=True)
        self.workspace = Workspace(problem, device, copies_needed(problem, device), seed)
        self._references = {space: Reference(space, device.chunk) for space in (self._probe, self.workspace)}

    def failed(self, entry: Entry) -> bool:
        return entry.suspect in self._blame.verdicts

    def admit(self, entry: Entry) -> None:
        """Check on random values and on the exact probe, then give the entry its timer."""
        if self.failed(entry) or entry.timer:
            return
        one_call_s = min(self._try_once(entry, self.workspace), self._try_once(entry, self._probe))
        calls = self._prepare(entry, self.workspace, self.workspace.copies)
        if calls:
            with self._turn(entry, Phase.FIRST_CALL):
                entry.timer = make_timer(calls, self.workspace, self._device, one_call_s)
            self._inspect(entry, self.workspace)

    def sample(self, entry: Entry) -> float | None:
        if entry.timer and not self.failed(entry):
            with self._turn(entry, Phase.RUN):
                value = entry.timer.sample()
                self._device.rest(entry.timer.count * value / 1e6, entry.timer.count * self._arithmetic_s)
            if self._watchful:
                self._inspect(entry, self.workspace)
        return None if self.failed(entry) else value

    def recheck(self, entries: list[Entry]) -> None:
        """Run the very calls that were timed once more, on new activations. An answer kept from earlier fails."""
        if self.workspace.damage():
            raise Damaged
        del self._references[self._probe], self._references[self.workspace]
        self.workspace.renew("A")
        self._references[self.workspace] = Reference(self.workspace, self._device.chunk)
        for entry in entries:
            if entry.timer and not self.failed(entry):
                with self._turn(entry, Phase.RUN):
                    entry.timer.blank_outputs()
                    entry.timer.sample()
                self._judge(
                    entry, self.workspace, list(entry.timer.outputs.values()), "the timed calls, on new input: "
                )

    def _turn(self, entry: Entry, phase: Phase) -> AbstractContextManager[None]:
        impose_contract(self._problem.dtype)
        return self._blame.on(entry.suspect, phase)

    def _prepare(self, entry: Entry, space: Workspace, copies: int) -> list[Call]:
        if not self.failed(entry):
            with self._turn(entry, Phase.COMPILE):
                calls = [entry.backend.prepare(self._problem, entry.config, each) for each in space.operands[:copies]]
                entry.kernel = entry.kernel or entry.backend.kernel(self._problem, entry.config)
        return [] if self.failed(entry) else calls

    def _try_once(self, entry: Entry, space: Workspace) -> float:
        """Call the entry once and judge its answer. Returns the seconds that the call took."""
        calls, operands = self._prepare(entry, space, 1), space.operands[0]
        if not calls:
            return math.inf
        operands.out.fill_(math.nan)
        self._device.synchronize()
        output, start = operands.out, time.perf_counter()
        with self._turn(entry, Phase.FIRST_CALL):
            output = invoke(calls[0], operands)
        seconds = time.perf_counter() - start
        self._judge(entry, space, [output])
        if output is not operands.out and not self.failed(entry):
            # Its memory is about to be reused, and a right answer left in it would hide the next one's gaps.
            output.detach().fill_(math.nan)
        return seconds

    def _inspect(self, entry: Entry, space: Workspace) -> None:
        if damage := space.damage():
            what, outside = damage
            raise Spoiled(entry.suspect, Verdict("wrong", what, math.inf), fatal=outside)

    def _judge(self, entry: Entry, space: Workspace, outputs: list[Tensor], context: str = "") -> None:
        self._inspect(entry, space)
        if self.failed(entry):
            return
        found = self._references[space].judge(outputs)
        if isinstance(found, Verdict):
            self._blame.verdicts[entry.suspect] = found._replace(reason=context + found.reason)
        else:
            entry.error_ratio = max(entry.error_ratio, found)
