"""The process that touches the device. It may crash at any moment, so it says what it is about to do first."""

import faulthandler
import os
import signal
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

import torch

from sweep.measure.bench import Bench
from sweep.measure.blame import Spoiled


def serve(connection_fd: int, stack_fd: int) -> None:
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    torch.set_num_threads(int(os.environ["OMP_NUM_THREADS"]))  # torch was imported under another value
    connection = Connection(connection_fd)
    output = os.dup(1)  # a backend may redirect or close the original

    def announce(*step: Any) -> None:
        # With how much has been printed so far: by the time this is read, the step may have added its last words.
        connection.send(("step", (step, os.fstat(output).st_size)))

    job, cache = connection.recv()
    bench = Bench(job, Path(cache), announce)
    connection.send(("done", None))
    while True:
        task, verdicts = connection.recv()
        try:
            connection.send(("done", bench.describe(verdicts) if task is None else bench.measure(task, verdicts)))
        except Spoiled as spoiled:
            connection.send(("spoiled", (spoiled.suspect, spoiled.verdict, spoiled.fatal)))
