"""The HTML report's figures, for the races of one table."""

import collections
import html
from typing import Any, NamedTuple

import plotly.graph_objects as go
from plotly.colors import qualitative

from sweep.errors import printable
from sweep.report.text import figure, shape_of

Row = dict[str, Any]
TIE, COLOURS = "#c9ccd1", qualitative.D3 + qualitative.Set3


class Race(NamedTuple):
    rows: dict[str, Row]  # each backend's best, fastest first
    top: list[str]

    @property
    def best(self) -> Row:
        return next(iter(self.rows.values()))


def _text(text: str) -> str:
    """Plotly reads some tags."""
    return html.escape(printable(text), quote=False)


def _layers(races: list[Race]) -> dict[str, list[Race]]:
    """Those that differ in their tokens alone, in that order."""
    layers = collections.defaultdict(list)
    for race in sorted(races, key=lambda race: race.best["m"]):
        row = race.best
        layers[_text(row["label"] if row["tokens"] else f"{row['label']} {shape_of(row | {'m': 'M'})}")].append(race)
    return dict(sorted(layers.items()))


def _figure(title: str, traces: list, **layout: Any) -> go.Figure:
    usual = {"template": "plotly_white", "height": 380, "margin": {"l": 60, "r": 20, "t": 50, "b": 50}}
    return go.Figure(traces, usual | {"title": {"text": title, "font": {"size": 15}}} | layout)


def winner_map(races: list[Race], names: dict[str, str]) -> go.Figure:
    layers, colours = _layers(races), {name: COLOURS[index % len(COLOURS)] for index, name in enumerate(sorted(names))}
    cells = collections.defaultdict(list)
    for layer, some in layers.items():
        for race in some:
            who = _text(" = ".join(names[name] for name in race.top))
            note = f"{shape_of(race.best)}<br>{who}: {figure(race.best['time_us'])} µs"
            cells[None if race.top[1:] else race.top[0]].append(
                (str(race.best["tokens"] or race.best["m"]), layer, note)
            )
    traces = [
        go.Heatmap(
            dict(zip(("x", "y", "hovertext"), zip(*found, strict=True), strict=True)),
            z=[1] * len(found),
            name=_text(names[name]) if name else "tie",
            colorscale=[[end, colours[name] if name else TIE] for end in (0, 1)],
            **{"showscale": False, "showlegend": True, "hoverongaps": False, "hoverinfo": "text", "xgap": 2, "ygap": 2},
        )
        for name, found in sorted(cells.items(), key=lambda each: each[0] or "~")
    ]
    counts = sorted({int(cell[0]) for found in cells.values() for cell in found})
    return _figure(
        "Winner by layer and token count",
        traces,
        xaxis={"type": "category", "categoryarray": list(map(str, counts)), "title": "tokens", "showgrid": False},
        yaxis={"type": "category", "categoryarray": list(layers)[::-1], "showgrid": False},
    )


def speed_ups(races: list[Race], base: str) -> go.Figure | None:
    traces = []
    for layer, some in _layers(races).items():
        pairs = [
            (race.rows[base], next(row for name, row in race.rows.items() if name != base))
            for race in some
            if base in race.rows and len(race.rows) > 1
        ]
        gains = [theirs["time_us"] / best["time_us"] for theirs, best in pairs]
        above = [
            theirs["time_hi_us"] / best["time_lo_us"] - gain for (theirs, best), gain in zip(pairs, gains, strict=True)
        ]
        below = [
            gain - theirs["time_lo_us"] / best["time_hi_us"] for (theirs, best), gain in zip(pairs, gains, strict=True)
        ]
        if pairs:
            notes = [f"{shape_of(best)}<br>{_text(best['backend'])}" for _, best in pairs]
            bars = {"array": above, "arrayminus": below, "thickness": 1}
            traces.append(
                go.Scatter(x=[best["m"] for _, best in pairs], y=gains, error_y=bars, name=layer, hovertext=notes)
            )
    if not traces:
        return None
    title = f"The best other backend's speed-up over {base}, with 95% intervals"
    return _figure(title, traces, xaxis={"type": "log", "title": "M"}, yaxis={"ticksuffix": "×"}).add_hline(
        1, line_width=1
    )


def roofline(races: list[Race]) -> go.Figure:
    def intensity(row: Row) -> float:
        return 1e3 * row["tflops"] / row["gbps"]

    traces = [
        go.Scatter(
            x=[intensity(race.best) for race in some],
            y=[race.best["tflops"] for race in some],
            hovertext=[f"{shape_of(race.best)}<br>{race.best['roofline']:.0%} of the roofline" for race in some],
            mode="markers",
            name=layer,
        )
        for layer, some in _layers(races).items()
    ]
    peak, bandwidth = (max(race.best[name] for race in races) for name in ("peak_tflops", "peak_gbps"))
    ridge, spread = 1e3 * peak / bandwidth, [intensity(race.best) for race in races]
    x = [min(*spread, ridge) / 2, ridge, max(*spread, ridge) * 2]
    traces.append(
        go.Scatter(
            x=x, y=[min(peak, each * bandwidth / 1e3) for each in x], mode="lines", name="roofline", line_color="#555"
        )
    )
    axes = {"xaxis": {"type": "log", "title": "FLOP per byte"}, "yaxis": {"type": "log", "title": "TFLOP/s"}}
    return _figure("Each shape's best against the roofline", traces, **axes)
