"""The process that touches the device. It may crash at any moment, so it says what it is about to do first."""

import faulthandler
import os
import signal
import sys
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any


def main() -> None:
    connection_fd, stack_fd = map(int, sys.argv[1:])
    faulthandler.enable(all_threads=False)
    faulthandler.register(signal.SIGUSR1, stack_fd, all_threads=False)
    os.set_inheritable(connection_fd, False)
    serve(Connection(connection_fd))


def serve(connection: Connection) -> None:
    # Imported only now, so that the lines above already hold during these seconds.
    from sweep.measure.bench import Bench
    from sweep.measure.blame import Spoiled

    output = os.dup(1)  # a backend may redirect or close the original

    def announce(*step: Any) -> None:
        # With how much has been printed so far: by the time this is read, the step may have added its last words.
        connection.send(("step", (step, os.fstat(output).st_size)))

    job, scratch = connection.recv()
    bench = Bench(job, Path(scratch), announce)
    connection.send(("done", None))
    while True:
        task, verdicts = connection.recv()
        try:
            connection.send(("done", bench.describe(verdicts) if task is None else bench.measure(task, verdicts)))
        except Spoiled as spoiled:
            connection.send(("spoiled", (spoiled.suspect, spoiled.verdict, spoiled.fatal)))
