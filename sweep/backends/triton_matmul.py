"""Our own kernels."""

import dataclasses
import weakref

import torch

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported
from sweep.backends.threads import compile_threads
from sweep.backends.triton_build import COMPILE_BYTES, build
from sweep.backends.triton_products import Dense, product_of, why_not
from sweep.formats import FORMATS
from sweep.kernels import KernelConfig, Quantized, grouped_matmul, matmul, preshuffle, scaled_matmul
from sweep.kernels.config import Card
from sweep.kernels.launch import card_of
from sweep.kernels.scaled.shuffle import Shuffled
from sweep.problem import OPS, Problem


def configs_for(problem: Problem, card: Card) -> list[Config]:
    return [dataclasses.asdict(config) for config in product_of(problem, card).candidates()]


class TritonBackend(Backend):
    devices = ("cuda",)
    ops = OPS
    formats = tuple(FORMATS)
    bias = True
    pdl = True
    fp32_activations = True

    def __init__(self) -> None:
        self._shuffled = weakref.WeakKeyDictionary[Quantized, Shuffled]()  # one for all configs
        self._allowed: tuple[Problem, KernelConfig] | None = None

    def check(self, problem: Problem, device: torch.device) -> None:
        scaled = FORMATS[problem.dtype].quantized
        super().check(problem._replace(act_dtype=problem.dtype) if scaled else problem, device)
        card = card_of(device)
        if card.arch < 80:
            raise Unsupported("needs sm_80 or later")
        if problem.pdl and card.arch < 90:
            raise Unsupported("pdl needs sm_90 or later")
        if rule := why_not(problem, card):
            raise Unsupported(rule)

    def configs(self, problem: Problem, operands: Operands) -> list[Config]:
        return configs_for(problem, card_of(operands.out.device))

    def compile(self, problem: Problem, configs: list[Config], operands: Operands) -> None:
        build(problem, configs, card_of(operands.out.device), compile_threads(COMPILE_BYTES))

    def prepare(self, problem: Problem, config: Config, operands: Operands) -> Call:
        chosen, b, bias = KernelConfig(**config), operands.b, operands.bias
        product = product_of(problem, card_of(operands.out.device))
        if self._allowed != (problem, chosen):  # a config is prepared for many copies in a row
            if rule := product.broken_rule(chosen):
                raise Unsupported(rule)
            self._allowed = problem, chosen
        if isinstance(product, Dense):
            tf32 = problem.dtype == "tf32"
            return lambda a, out: matmul(a, b, bias, out=out, tf32=tf32, pdl=problem.pdl, config=chosen)
        if product.gemm.shuffled:
            b = self._shuffled.get(b) or self._shuffled.setdefault(b, preshuffle(b))
        options = {"pdl": problem.pdl, "fast_accum": problem.fast_accum}
        if (offsets := operands.offsets) is not None:
            return lambda a, out: grouped_matmul(a, b, offsets, out=out, config=chosen, **options)
        return lambda a, out: scaled_matmul(a, b, bias, out=out, config=chosen, **options)
