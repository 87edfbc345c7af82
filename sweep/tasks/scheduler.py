"""The driver's loop: hand out work as workers finish, and take it back from those that are lost."""

import collections
import time
from collections.abc import Callable
from typing import Any, Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from sweep.errors import SweepError
from sweep.job import WorkerInfo
from sweep.outcome import Outcome, Verdict, shorten
from sweep.problem import Task
from sweep.tasks.fleet import Fleet, Seat
from sweep.tasks.queue import MAX_LOSSES, Ticket, WorkQueue

POLL_S = 0.2
SURVEY_S = 1.0
GATHER_S = 0.03  # a write costs as much as ten results, so those that come this close together share one
PLACEMENT_S = 10.0  # a worker with no process by then is waiting for a GPU that another Ray job holds


class Client(Protocol):
    """Whom the scheduler works for."""

    def tasks_for(self, worker: WorkerInfo) -> list[Task]:
        """In the order of their turns. Asked once for each device model."""

    def objection(self, worker: WorkerInfo) -> str | None:
        """Why this worker's rows would not be comparable with its peers'."""

    def finished(self, results: list[tuple[Task, Outcome, WorkerInfo]]) -> None:
        """Called several times a second, with or without results. May raise to stop the sweep."""

    def reopened(self, tasks: list[Task]) -> None: ...

    def note(self, text: str) -> None: ...

    def activity(self, text: str | None) -> None: ...


class Scheduler:
    def __init__(self, fleet: Fleet, client: Client, wait_s: float) -> None:
        self._fleet, self._client, self._wait_s = fleet, client, wait_s
        self._queues: dict[str, WorkQueue] = {}
        self._peers: dict[str, list[Seat]] = collections.defaultdict(list)
        self._held: dict[Seat, collections.deque[Ticket]] = collections.defaultdict(collections.deque)
        self._calls: dict[ray.ObjectRef, tuple[Seat, Callable[[Seat, Any], None]]] = {}
        self._results: list[tuple[Task, Outcome, WorkerInfo]] = []
        self._heard: dict[Seat, float] = {}
        self._waiting: set[Seat] = set()
        self._last_trouble = ""

    def run(self) -> None:
        surveyed = delivered = -SURVEY_S
        staffed = time.monotonic()
        while not self._done():
            now = time.monotonic()
            if now - surveyed >= SURVEY_S:
                self._survey()
                surveyed = now
            if self._can_progress():
                staffed = now
            elif now - staffed > self._wait_s or self._fleet.hopeless():
                self._deliver()
                raise self._stranded(now - staffed)
            self._collect()
            # Workers get their next task before anything is written, so that they never wait for the disk.
            self._dispatch()
            if time.monotonic() - delivered >= GATHER_S:
                self._deliver()
                delivered = time.monotonic()
        self._deliver()

    def _deliver(self) -> None:
        results, self._results = self._results, []
        self._client.finished(results)

    def _starting(self) -> bool:
        """Whether a worker is on its way. It may bring a device model that has not been seen yet."""
        now = time.monotonic()
        return any(not s.info and (s.placed or now - s.created < PLACEMENT_S) for s in self._fleet.active)

    def _done(self) -> bool:
        return (
            bool(self._queues)
            and not any(self._queues.values())
            and not any(self._held.values())
            and not self._starting()
        )

    def _can_progress(self) -> bool:
        arriving = any(seat.placed and not seat.info for seat in self._fleet.active)
        return arriving or any(self._held.values()) or any(q and self._peers[name] for name, q in self._queues.items())

    def _stranded(self, waited_s: float) -> SweepError:
        devices = " and ".join(name for name, queue in self._queues.items() if queue)
        what = f"no worker is left for {devices}" if devices else "no worker could start"
        waited = f" after cluster.wait_s={self._wait_s:g}" if waited_s > self._wait_s else ""
        return SweepError(f"{what}{waited}. {self._last_trouble}".strip())

    def _trouble(self, text: str) -> None:
        self._last_trouble = text
        self._client.note(text)

    def _survey(self) -> None:
        for seat in self._fleet.grow():
            self._calls[seat.actor.ping.remote()] = seat, self._on_placed
        now = time.monotonic()
        for seat in self._fleet.active:
            if not seat.placed and now - seat.created > PLACEMENT_S and seat not in self._waiting:
                self._waiting.add(seat)
                self._trouble(f"Ray has not started {seat}: another job may hold its GPU.")
        busy = [seat for seat, tickets in self._held.items() if tickets]
        slowest = min(busy, key=self._heard.__getitem__, default=None)
        if slowest and now - self._heard[slowest] > 2 * SURVEY_S:
            self._calls[slowest.actor.activity.options(concurrency_group="aside").remote()] = slowest, self._on_activity
        else:
            self._client.activity(None)

    def _collect(self) -> None:
        if not self._calls:
            time.sleep(POLL_S)
            return
        pending = list(self._calls)
        ready, _ = ray.wait(pending, timeout=GATHER_S if self._results else POLL_S)
        if ready:
            ready, _ = ray.wait(pending, num_returns=len(pending), timeout=0)
        for reference in ready:
            seat, handle = self._calls.pop(reference)
            if seat.retired:
                continue
            try:
                answer = ray.get(reference)
            except RayTaskError as error:
                self._retire(seat, shorten(str(error.cause)))
            except RayError as error:
                self._on_lost(seat, error)
            else:
                handle(seat, answer)

    def _dispatch(self) -> None:
        for device, queue in self._queues.items():
            peers = self._peers[device]
            # A second task waits on each worker to hide the round trip; near the end that would unbalance them.
            for depth in (1, 2):
                for seat in peers:
                    if depth == 2 and len(queue.waiting) < 8 * (len(self._fleet.seats) - 1):
                        break
                    if queue and len(self._held[seat]) < depth and (ticket := queue.take(seat)):
                        if not self._held[seat]:
                            self._heard[seat] = time.monotonic()
                        self._held[seat].append(ticket)
                        self._calls[seat.actor.run.remote(ticket.task)] = seat, self._on_outcome

    def _on_placed(self, seat: Seat, _: None) -> None:
        seat.placed = True
        self._calls[seat.actor.start.remote()] = seat, self._on_started

    def _on_started(self, seat: Seat, info: WorkerInfo) -> None:
        if objection := self._client.objection(info):
            self._retire(seat, objection)
            return
        seat.info = info
        if info.device not in self._queues:
            self._queues[info.device] = WorkQueue(self._client.tasks_for(info))
        self._peers[info.device].append(seat)

    def _on_activity(self, seat: Seat, text: str | None) -> None:
        self._client.activity(text)

    def _on_outcome(self, seat: Seat, outcome: Outcome) -> None:
        assert seat.info
        ticket, queue = self._held[seat].popleft(), self._queues[seat.info.device]
        self._heard[seat] = time.monotonic()
        if not isinstance(doubted := ticket.doubts, Seat):
            self._results.append((ticket.task, outcome, seat.info))
            queue.record(seat, ticket.task, outcome, has_peers=len(self._peers[seat.info.device]) > 1)
        elif not any(result.status == "ok" for result in outcome.results.values()):
            queue.acquit(doubted)
        elif failed := queue.convict(doubted):
            self._client.reopened(failed)
            if not doubted.retired:
                self._retire(doubted, "it fails problems that its peers get right; they are run again")
        else:
            queue.acquit(doubted)

    def _on_lost(self, seat: Seat, error: RayError) -> None:
        self._trouble(f"Lost {seat}: {shorten(str(error), 300)}")
        self._take_back(seat)
        seat.retired = True  # its other calls are about to fail too
        self._fleet.lose(seat)

    def _retire(self, seat: Seat, reason: str) -> None:
        self._trouble(f"Retired {seat}: {reason}")
        self._take_back(seat, count_loss=False)
        self._fleet.retire(seat)

    def _take_back(self, seat: Seat, count_loss: bool = True) -> None:
        if not seat.info:
            return
        queue, peers = self._queues[seat.info.device], self._peers[seat.info.device]
        peers.remove(seat)
        tickets = self._held.pop(seat, collections.deque())
        if tickets and count_loss:
            tickets[0].losses += 1  # the others had not begun
        for ticket in reversed(tickets):
            if ticket.losses < MAX_LOSSES:
                queue.put_back(ticket)
            elif ticket.doubts:
                queue.acquit(ticket.doubts)
            else:
                verdict = Verdict("crashed", f"{MAX_LOSSES} workers were lost on this problem; no contender is blamed")
                self._results.append((ticket.task, Outcome.all(ticket.task.contenders, verdict), seat.info))
        if len(peers) == 1:
            queue.acquit(peers[0])  # nobody is left to test it
