"""A live bar on a terminal, plain lines elsewhere. Both go to stderr."""

import time

from rich import progress
from rich.table import Column

from sweep.errors import printable
from sweep.report.text import console, duration

LINE_EVERY_S = 2.0


class Progress:
    def __init__(self) -> None:
        self._console = console(stderr=True)
        self._live = self._console.is_interactive
        self._bar = progress.Progress(
            progress.BarColumn(24),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TextColumn("{task.description}", markup=False, table_column=Column(no_wrap=True, ratio=1)),
            console=self._console,
            transient=True,
            expand=True,
            disable=not self._live,
            refresh_per_second=4,
        )
        self._task = self._bar.add_task("starting Ray and the workers", total=None)
        self._done = self._total = self._failed = 0
        self._started, self._printed = time.monotonic(), 0.0
        self._activity: str | None = None

    def __enter__(self) -> "Progress":
        if self._live:
            self._bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._bar.stop()

    def extend(self, cases: int) -> None:
        self._total += cases
        self._bar.update(self._task, total=self._total, description="measuring")

    def advance(self, cases: int, failed: int, name: str) -> None:
        self._done += cases
        self._failed += failed
        self._activity = None
        self._show(name)

    def activity(self, text: str | None) -> None:
        """What a worker that has been silent for a while is doing."""
        if text and text != self._activity:
            self._show(text)
        self._activity = text

    def note(self, text: str) -> None:
        self._console.print(printable(text), soft_wrap=True)

    def _show(self, text: str) -> None:
        text = f"{self._failed:,} failed · " * bool(self._failed) + printable(text)
        now = time.monotonic()
        if self._live:
            self._bar.update(self._task, completed=self._done, description=text)
        elif now - self._printed >= LINE_EVERY_S or self._done == self._total:
            self._printed = now
            self.note(f"{self._done:,}/{self._total:,} cases · {duration(now - self._started)} · {text}")
