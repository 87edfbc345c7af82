"""Axes → problems, with duplicates merged."""

import itertools
import random
from collections.abc import Callable, Iterator, Mapping

from sweep.config import Settings
from sweep.errors import SweepError
from sweep.formats import FORMATS
from sweep.problem import Contender, Problem, Usage
from sweep.shapes.transformer import Product

MAX_CASES = 2_000_000
MOST_PREVIEWED = 256

Plan = dict[Problem, Usage]


def make_plan(settings: Settings) -> Plan:
    if (cases := _most_cases(settings)) > MAX_CASES:
        raise SweepError(f"the plan has up to {cases:,} cases, and the limit is {MAX_CASES:,}. Split it into several.")
    plan: Plan = {}
    for routine, op, dtype, usual in settings.routines:
        for types, options in _variants(settings, dtype, usual):
            for model, tokens, tp, (label, calls, *sizes) in _products(settings, op):
                problem = Problem._make((op, *types, *sizes, *options))
                usage = Usage(routine, model, label, calls, tokens, tp)
                plan[problem] = _merge(plan[problem], usage) if problem in plan else usage
    return plan


def _variants(settings: Settings, dtype: str, usual: str) -> Iterator[tuple[tuple[str, ...], tuple[bool, ...]]]:
    """A problem's fields before its sizes, and after. An option for quantised inputs is off where there is none."""
    weights = (settings.preshuffle, settings.fast_accum) if FORMATS[dtype].quantized else ((False,), (False,))
    for act in (each or usual for each in settings.act_dtype):
        quantize_act = settings.quantize_act if FORMATS[act].quantized else (False,)
        outs = [each or FORMATS[act].result for each in settings.out_dtype]
        types = itertools.product([dtype], [act], outs, settings.layout)
        yield from itertools.product(types, itertools.product(settings.bias, settings.pdl, *weights, quantize_act))


def by_dtype(settings: Settings, everyone: tuple[Contender, ...]) -> dict[str, tuple[Contender, ...]]:
    """Who races on each of the plan's weight formats."""
    specs = {spec.name: spec for spec in settings.backends}
    return {
        dtype: tuple(each for each in everyone if specs[each.backend].races(dtype))
        for _, _, dtype, _ in settings.routines
    }


def contenders(settings: Settings, tunable: Mapping[str, bool]) -> tuple[Contender, ...]:
    """A backend with nothing to tune, or with the user's own configs, gets one row whatever `autotune` says."""
    return tuple(
        Contender(spec.name, tuned)
        for spec in settings.backends
        if spec.name in tunable
        for tuned in ((len(spec.grid) > 1,) if spec.grid or not tunable[spec.name] else settings.autotune)
    )


def likely_contenders(settings: Settings, device: str) -> tuple[Contender, ...]:
    """Before any worker has loaded them, users' classes count as tunable."""
    present = (spec for spec in settings.backends_on(device) if spec.installed or settings.keys.cluster.address)
    return contenders(settings, {spec.name: spec.tunable is not False for spec in present})


def count_cases(plan: Plan, rivals: Mapping[str, tuple[Contender, ...]]) -> int:
    return sum(len(rivals[problem.dtype]) for problem in plan)


def work_s(problem: Problem) -> float:
    """One call on a data-centre GPU, roughly: enough to put the longest tasks first and to weigh progress."""
    math_dtype = problem.math_dtype
    rate = 45e12 if math_dtype == "fp32" else 600e12 * 16 / max(8, FORMATS[math_dtype].bits)
    return max(problem.flops / rate, problem.bytes / 2.8e12)


def in_turn[T](items: list[T], work: Callable[[T], float], order: str) -> list[T]:
    """Longest first, so that no GPU idles at the end; but the shortest leads, so that a first result comes soon."""
    if order == "given":
        return items
    ordered = sorted(items, key=work, reverse=True)
    return ordered[-1:] + ordered[:-1]


def preview(plan: Plan, order: str) -> tuple[Problem, ...]:
    """A sample is enough to compile ahead for: many problems share each kernel."""
    problems = list(plan)
    chosen = random.Random(0).sample(range(len(problems)), min(len(problems), MOST_PREVIEWED))
    return tuple(in_turn([problems[index] for index in sorted(chosen)], work_s, order))


def _merge(first: Usage, second: Usage) -> Usage:
    """Two layers of one forward pass add up their calls. Otherwise the first use of a shape names it."""
    same_pass = first._replace(label="", calls=0) == second._replace(label="", calls=0)
    if same_pass and second.label not in first.label.split("+"):
        return first._replace(label=f"{first.label}+{second.label}", calls=first.calls + second.calls)
    return first


def _products(settings: Settings, op: str) -> Iterator[tuple[str | None, int | None, int | None, Product]]:
    """(model, tokens, tp, product)."""
    batches = settings.batch if op == "bmm" else (1,)
    for model, tp, batch, tokens in itertools.product(settings.models, settings.tp, batches, settings.tokens):
        products = model.projections(tokens, tp)
        if op == "bmm":
            products += [product for context in settings.context for product in model.attention(tokens, tp, context)]
        for product in products:
            yield model.name, tokens, tp, product._replace(batch=product.batch * batch)
    for name, shapes in settings.written.items():
        for given, m, n, k in shapes:
            if op == "bmm" or given in (None, 1):
                yield from ((None, None, None, Product(name, 1, b, m, n, k)) for b in ((given,) if given else batches))


def _most_cases(settings: Settings) -> int:
    """Counted without expanding anything, so before duplicates merge."""
    passes = len(settings.models) * len(settings.tp) * len(settings.tokens)
    written = sum(map(len, settings.written.values()))
    shapes = {
        "mm": 5 * passes + written,
        "bmm": ((5 + 2 * len(settings.context)) * passes + written) * len(settings.batch),
    }
    rivals = by_dtype(settings, likely_contenders(settings, "cpu" if settings.keys.device == "cpu" else "cuda"))
    return sum(
        shapes[op] * len(list(_variants(settings, dtype, usual))) * len(rivals[dtype])
        for _, op, dtype, usual in settings.routines
    )
