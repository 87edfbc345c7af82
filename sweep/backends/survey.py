"""`sweep backends`: what is installed, and what each backend says that it can do on this machine."""

import contextlib
import io
import json
import os

import torch

from sweep.backends.load import load, versions
from sweep.backends.protocol import Backend, Unsupported
from sweep.backends.registry import BackendSpec, known
from sweep.cache import cache_environment, node_cache
from sweep.errors import printable
from sweep.formats import FORMATS, usual_activation
from sweep.outcome import shorten
from sweep.problem import LAYOUTS, Problem
from sweep.report.text import console, table

PLAIN = Problem("mm", "bf16", "bf16", "bf16", "nt", 1, 64, 256, 256, bias=False, pdl=False)


def print_backends() -> None:
    os.environ.update(cache_environment())
    device, out = torch.device("cuda" if torch.cuda.is_available() else "cpu"), console()
    listing = table(["backend", "version", "auto", "supports"], [], out.width)
    for spec in known().values():
        version = _version(spec) if spec.installed else "–"
        automatic = spec.installed and not spec.slow and device.type in spec.devices
        listing.add_row(*map(printable, (spec.name, version, "yes" * automatic, _support(spec, device))))
    out.print(f"On {torch.cuda.get_device_name() if device.type == 'cuda' else 'the CPU'}", style="bold")
    out.print(listing)
    out.print("auto: in the default race. The others run when named, or with backend=all.", style="dim")


def _version(spec: BackendSpec) -> str:
    found = json.loads(versions(spec))
    package = spec.library.package if spec.library else spec.packages[-1] if spec.packages else "torch"
    return found.get("torch" if spec.name == "inductor" else package, "–")


def _support(spec: BackendSpec, device: torch.device) -> str:
    if spec.library and not spec.installed:
        return f"not installed: {spec.library.advice}"
    if device.type not in spec.devices:
        return f"nothing: runs on {' or '.join(spec.devices)} only"
    try:
        with contextlib.redirect_stdout(io.StringIO()):
            return _abilities(load(spec, node_cache() / "code"), device)
    except Exception as error:
        return shorten(f"broken: {type(error).__name__}: {error}", 200)


def _abilities(backend: Backend, device: torch.device) -> str:
    def refusal(problem: Problem) -> str | None:
        try:
            backend.check(problem, device)
        except Unsupported as error:
            return str(error)
        return None

    def grouped(problem: Problem) -> Problem:
        return problem._replace(op="grouped_mm", batch=2, routing="even", top_k=1)

    plain = PLAIN if "mm" in backend.ops else grouped(PLAIN)
    typed = {
        name: plain._replace(dtype=name, act_dtype=usual_activation(name), out_dtype=form.result, preshuffle=True)
        for name, form in FORMATS.items()
    }
    dtypes = [name for name, problem in typed.items() if not refusal(problem)]
    if not dtypes:
        return f"nothing: {refusal(plain)}"
    base = typed[dtypes[0]]
    options = {
        "batch": base._replace(op="bmm", batch=2),
        "grouped": grouped(base),
        "bias": base._replace(bias=True),
        "pdl": base._replace(pdl=True),
        "fp32-out": base._replace(out_dtype="fp32"),
        "fp32-act": base._replace(act_dtype="fp32", out_dtype="fp32"),
    }
    layouts = [layout for layout in LAYOUTS if not refusal(base._replace(layout=layout))]
    extras = [name for name, problem in options.items() if not refusal(problem)]
    return " · ".join(" ".join(group) for group in (dtypes, layouts, extras) if group)
