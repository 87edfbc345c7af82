"""Where a report is written. Whatever a page is given is text: it escapes it for its medium."""

import html
import re
from abc import ABC, abstractmethod
from collections.abc import Iterable, Sequence

from rich.padding import Padding
from rich.text import Text

from sweep.errors import printable
from sweep.report.text import console, table

Cell = str | tuple[str, str]  # perhaps with a style


def plain(cell: Cell) -> str:
    return printable(cell if isinstance(cell, str) else cell[0])


class Page(ABC):
    @abstractmethod
    def heading(self, text: str, style: str = "") -> None: ...

    @abstractmethod
    def line(self, text: str, style: str = "", indented: bool = False) -> None: ...

    @abstractmethod
    def table(self, left: list[str], right: list[str], rows: Iterable[Sequence[Cell]]) -> None:
        """Columns of text, and then of figures."""

    def paragraph(self, text: str, style: str = "") -> None:
        self.line(text, style)


class Terminal(Page):
    def __init__(self) -> None:
        self._out = console()

    def heading(self, text: str, style: str = "") -> None:
        self._out.print(f"\n{printable(text)}", style=f"bold {style}")

    def line(self, text: str, style: str = "", indented: bool = False) -> None:
        self._out.print(
            Padding(printable(text), (0, 0, 0, 2), expand=False) if indented else printable(text), style=style
        )

    def paragraph(self, text: str, style: str = "") -> None:
        self._out.print(f"\n{printable(text)}", style=style, soft_wrap=True)

    def table(self, left: list[str], right: list[str], rows: Iterable[Sequence[Cell]]) -> None:
        listing = table(left, list(map(printable, right)), self._out.width)
        for column in listing.columns:
            column.no_wrap |= column.header == "shape"
        for row in rows:
            listing.add_row(*(Text(plain(cell), "" if isinstance(cell, str) else cell[1]) for cell in row))
        self._out.print(listing)


class Markdown(Page):
    @staticmethod
    def _escaped(cell: Cell) -> str:
        # GitHub also finds mentions and links in plain text; a word joiner breaks those.
        text = re.sub(r"[\\`*\[\]<>|~&$#]|(?<![^\W_])_|_(?![^\W_])|^[-+=]", r"\\\g<0>", plain(cell))
        return re.sub(r"(@|\\#|:(?=//)|www(?=\.))", "\\1\u2060", text)

    def heading(self, text: str, style: str = "") -> None:
        print(f"### {self._escaped(text)}\n")

    def line(self, text: str, style: str = "", indented: bool = False) -> None:
        print(f"{'> ' * indented}{self._escaped(text)}\n")

    def table(self, left: list[str], right: list[str], rows: Iterable[Sequence[Cell]]) -> None:
        lines = [f"| {' | '.join(map(self._escaped, row))} |" for row in ([*left, *right], *rows)]
        print(lines[0], "|---" * len(left) + "|--:" * len(right) + "|", *lines[1:], sep="\n", end="\n\n")


class Html(Page):
    def __init__(self) -> None:
        self.parts: list[str] = []

    def heading(self, text: str, style: str = "") -> None:
        self.parts.append(f"<h2>{html.escape(plain(text))}</h2>")

    def line(self, text: str, style: str = "", indented: bool = False) -> None:
        self.parts.append(f'<p class="{style}">{html.escape(plain(text))}</p>')

    def table(self, left: list[str], right: list[str], rows: Iterable[Sequence[Cell]]) -> None:
        def cells(row: Sequence[Cell], tag: str) -> str:
            styles = ("" if isinstance(cell, str) else cell[1] for cell in row)
            classes = (f"{style} {'figure' * (index >= len(left))}".strip() for index, style in enumerate(styles))
            marked = zip(classes, map(html.escape, map(plain, row)), strict=True)
            return "<tr>" + "".join(
                f'<{tag} class="{name}">{text}' if name else f"<{tag}>{text}" for name, text in marked
            )

        body = "\n".join(cells(row, "td") for row in rows)
        self.parts.append(f"<table><thead>{cells([*left, *right], 'th')}<tbody>{body}</table>")


def page_for(form: str) -> Page:
    return Markdown() if form == "markdown" else Terminal()
