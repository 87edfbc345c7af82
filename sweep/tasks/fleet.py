"""Keeping one worker on every GPU while nodes come and go."""

import collections
import time
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweep.errors import SweepError
from sweep.job import Job, WorkerInfo

MAX_FALSE_STARTS = 3  # per node


class Node(NamedTuple):
    id: str
    host: str
    gpus: int
    cpus: int


@dataclass(eq=False)
class Seat:
    """The driver's side of one worker."""

    actor: Any
    node: Node
    created: float = field(default_factory=time.monotonic)
    placed: bool = False  # Ray has given it a process, and its GPU
    info: WorkerInfo | None = None
    retired: bool = False

    def __str__(self) -> str:
        gpu = self.info and self.info.device_uuid
        return f"the worker on {self.node.host}" + (f" ({gpu[:12]})" if gpu else "")


def live_nodes() -> list[Node]:
    return [
        Node(node["NodeID"], node["NodeManagerHostname"], *(int(node["Resources"].get(r, 0)) for r in ("GPU", "CPU")))
        for node in ray.nodes()
        if node["Alive"]
    ]


def choose_device(asked: str, workers: int | None) -> str:
    gpus = sum(node.gpus for node in live_nodes())
    if asked == "cpu" or (asked == "auto" and not gpus):
        return "cpu"
    if not gpus:
        raise SweepError(
            "device=cuda, but Ray finds no GPU. Check the driver and CUDA_VISIBLE_DEVICES, or use device=cpu."
        )
    if workers and workers > gpus:
        raise SweepError(f"cluster.workers={workers}, but Ray finds only {gpus} GPU{'s' * (gpus > 1)}.")
    return "cuda"


class Fleet:
    def __init__(self, job: Job, limit: int | None, worker: type) -> None:
        self._job, self._limit = job, limit
        self._actor: Any = ray.remote(num_cpus=0, concurrency_groups={"aside": 1})(worker)
        self.seats: list[Seat] = []
        self._false_starts: collections.Counter[str] = collections.Counter()

    @property
    def active(self) -> list[Seat]:
        return [seat for seat in self.seats if not seat.retired]

    def grow(self) -> list[Seat]:
        """Start the workers that are missing, and return them."""
        nodes = [node for node in live_nodes() if self._false_starts[node.id] < MAX_FALSE_STARTS]
        on_gpus = self._job.device == "cuda"
        taken = collections.Counter(seat.node.id for seat in self.seats)
        if on_gpus:
            room = {node: node.gpus - taken[node.id] for node in nodes}
        else:
            unfit = {seat.node.id for seat in self.seats if seat.retired}
            room = {node: (self._limit or 1) - taken[node.id] for node in nodes if node.cpus and node.id not in unfit}
        # Spread evenly: each node's next seat ranks by how many it would then have.
        places = sorted((taken[node.id] + i, node) for node, free in room.items() for i in range(free))
        if self._limit:
            places = places[: self._limit - len(self.active)]
        taken.update(node.id for _, node in places)

        new = []
        for _, node in places:
            here = NodeAffinitySchedulingStrategy(node.id, soft=False)
            actor = self._actor.options(num_gpus=int(on_gpus), scheduling_strategy=here).remote(
                self._job, taken[node.id]
            )
            new.append(Seat(actor, node))
        self.seats += new
        return new

    def lose(self, seat: Seat) -> None:
        """Its place is filled again, if the node is still there."""
        self.seats.remove(seat)
        ray.kill(seat.actor)
        if not seat.info:
            self._false_starts[seat.node.id] += 1

    def retire(self, seat: Seat) -> None:
        """Its place stays empty."""
        seat.retired = True
        seat.actor.retire.remote()

    def hopeless(self) -> bool:
        """Whether every worker has been found unfit, rather than lost."""
        return not self.active and (
            bool(self.seats) or any(self._false_starts[n.id] >= MAX_FALSE_STARTS for n in live_nodes())
        )
