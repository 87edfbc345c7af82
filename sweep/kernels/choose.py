"""Which configs suit a product on a card."""

import functools

from sweep.kernels.config import Card, Gemm, KernelConfig


@functools.lru_cache(maxsize=4096)
def default_config(gemm: Gemm, card: Card) -> KernelConfig:
    return candidates(gemm, card)[0]


def candidates(gemm: Gemm, card: Card) -> list[KernelConfig]:
    if gemm.m <= 16:
        options = [KernelConfig("few", 16, 32, 256, 4, 4), KernelConfig("few", 16, 64, 128, 4, 6)]
    else:
        options = [KernelConfig("many", 128, 256, 64, 8, 4), KernelConfig("many", 128, 128, 64, 4, 5)]
    options.append(KernelConfig("few", 64, 64, 32, 4, 3))
    return [config for config in options if not config.broken_rule(gemm, card)]
