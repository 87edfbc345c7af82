"""One device model's work: what is left, and whether a run of failures is the kernels' fault or a GPU's."""

import collections
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from sweep.outcome import FAILED, Outcome
from sweep.problem import Task

MAX_LOSSES = 3
SUSPICIOUS_STREAK = 3


@dataclass(eq=False, slots=True)
class Ticket:
    task: Task
    losses: int = 0  # workers lost while running it
    doubts: Hashable | None = None  # set on a control run: the worker whose failure it tests


def all_failed(outcome: Outcome) -> bool:
    statuses = {result.status for result in outcome.results.values()}
    return outcome.ran and "ok" not in statuses and not statuses.isdisjoint(FAILED)


class WorkQueue:
    """A worker that keeps failing everything is paused while a peer tries the last of its problems."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self.waiting = collections.deque(map(Ticket, tasks))
        self.controls: list[Ticket] = []
        self._streaks: dict[Hashable, list[Task]] = collections.defaultdict(list)
        self._paused: set[Hashable] = set()
        self._proven: set[Hashable] = set()

    def __bool__(self) -> bool:
        return bool(self.waiting or self.controls)

    def take(self, worker: Hashable) -> Ticket | None:
        for ticket in self.controls:
            if ticket.doubts is not worker:
                self.controls.remove(ticket)
                return ticket
        return self.waiting.popleft() if self.waiting and worker not in self._paused else None

    def put_back(self, ticket: Ticket) -> None:
        if ticket.doubts:
            self.controls.append(ticket)
        else:
            self.waiting.appendleft(ticket)

    def record(self, worker: Hashable, task: Task, outcome: Outcome, has_peers: bool) -> None:
        streak = self._streaks[worker]
        if all_failed(outcome):
            streak.append(task)
            last_chance = not self.waiting and worker not in self._proven
            if has_peers and worker not in self._paused and (len(streak) >= SUSPICIOUS_STREAK or last_chance):
                self._paused.add(worker)
                self.controls.append(Ticket(task, doubts=worker))
        elif outcome.ran:
            self._proven.add(worker)
            streak.clear()

    def acquit(self, worker: Hashable) -> None:
        """The failures stand, and the worker goes on."""
        self._paused.discard(worker)
        self._streaks[worker].clear()
        self.controls = [ticket for ticket in self.controls if ticket.doubts is not worker]

    def convict(self, worker: Hashable) -> list[Task]:
        """Queue the problems of its streak again, and return them."""
        tasks = self._streaks.pop(worker, [])
        self.waiting.extendleft(map(Ticket, tasks))
        return tasks
