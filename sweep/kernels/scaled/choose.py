"""Which configs suit a product with quantised weights, best guess first. The constants come from Hopper."""

import dataclasses
import math
from collections.abc import Iterator

from sweep.kernels.choose import MOST_CANDIDATES
from sweep.kernels.choose_streaming import split_to_fill
from sweep.kernels.config import MOST_STAGES, Card, KernelConfig
from sweep.kernels.scaled.config import Geometry, ScaledGemm, broken_rule


def candidates(gemm: ScaledGemm, card: Card) -> list[KernelConfig]:
    found = []
    for config in _streamed(gemm, card) if gemm.streams else _portable(gemm, card):
        while config.stages > 2 and broken_rule(config, gemm, card):
            config = dataclasses.replace(config, stages=config.stages - 1)
        if not broken_rule(config, gemm, card):
            found.append(config)
    if gemm.streams:
        found.sort(key=lambda config: _estimate_us(Geometry(config, gemm), card))
    return list(dict.fromkeys(found))[:MOST_CANDIDATES]


def _portable(gemm: ScaledGemm, card: Card) -> Iterator[KernelConfig]:
    rows = min(128, max(16, 1 << (gemm.m - 1).bit_length()))
    for block_m, block_n, warps in ((rows, 128, 8), (min(rows, 64), 64, 4), (16, 32, 2))[rows < 128 :]:
        split = split_to_fill(gemm.tiles(block_m, block_n), 4 * card.sms, gemm.k // 256)
        for each in (split, 1):
            yield KernelConfig("portable", block_m, block_n, 128, warps, 3, each)


def _streamed(gemm: ScaledGemm, card: Card) -> Iterator[KernelConfig]:
    rows = min(64, max(8, 1 << (gemm.m - 1).bit_length()))
    if gemm.m <= 64 or not gemm.tma_out:
        for block_n in (16, 32, 48, 64):
            yield KernelConfig("thin", min(rows, 32), block_n, 8 * gemm.chunk, 8, MOST_STAGES)
    for block_m, block_n, warps in ((rows, 64, 4), (rows, 128, 8), (128, 128, 8), (256, 128, 8)):
        for split in {1, split_to_fill(gemm.tiles(block_m, block_n), card.sms, gemm.k // 256)}:
            yield KernelConfig("broad", block_m, block_n, 128, warps, MOST_STAGES, split)


def _estimate_us(ring: Geometry, card: Card) -> float:
    config, gemm = ring
    waves = math.ceil(gemm.tiles(config.block_m, config.block_n) * config.split_k / card.sms)
    return waves * (config.block_m + 32) * (config.block_n + 16) / config.split_k
