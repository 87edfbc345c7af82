"""Which configs suit a product on a card, best guess first. The rules and constants come from Hopper."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

from sweep.kernels import thin
from sweep.kernels.choose_streaming import split_to_fill, streaming
from sweep.kernels.config import MOST_STAGES, Card, Gemm, KernelConfig

MOST_CANDIDATES = 8
# (block_m, block_n, block_k for 16-bit inputs, warps, stages)
TMA_TILES = (
    (16, 64, 256, 4, 5),
    (32, 64, 256, 4, 4),
    (32, 128, 128, 4, 5),
    (64, 64, 128, 4, 6),
    (64, 128, 128, 4, 4),
    (64, 256, 64, 4, 5),
    (128, 128, 64, 4, 6),
    (128, 256, 64, 8, 4),
)
# (block_m, block_n), by the side that the warps divide
WIDE_TILES = (
    *((tokens, 64) for tokens in (16, 32, 48, 80, 104, 136, 160)),
    *((64, columns) for columns in (32, 64, 96, 128, 144, 160, 192, 256)),
    *((tokens, 128) for tokens in (16, 32, 144, 160, 192, 208, 224, 288, 320)),
    *((128, columns) for columns in (96, 128, 144, 160, 192, 224, 256, 288)),
    *((tokens, 256) for tokens in (32, 160, 192)),
)
POINTER_TILES = (
    (16, 64, 128, 4, 6),
    (32, 64, 128, 4, 4),
    (64, 64, 128, 4, 4),
    (128, 128, 64, 4, 3),
    (256, 128, 64, 8, 3),
)
# For scalar loads or scalar arithmetic, where a thread's addresses and operands compete for its registers.
SMALL_TILES = ((16, 32, 64, 4, 3), (32, 32, 64, 4, 3), (64, 64, 32, 4, 3), (128, 64, 32, 4, 3), (128, 128, 32, 8, 3))
IEEE_TILES = ((32, 64, 64, 4, 3), (64, 64, 64, 4, 2), (64, 128, 64, 4, 3), (128, 128, 64, 8, 2))


def candidates(gemm: Gemm, card: Card) -> list[KernelConfig]:
    others = [*_fitted(streaming(gemm, card), gemm, card), *ranked_tiles(gemm, card)]
    thins = list(thin.configs(gemm, card))
    found = thins[:2] + others if thin.leads(gemm, card) else others[:2] + thins[:1] + others[2:]
    return list(dict.fromkeys(found))[:MOST_CANDIDATES]


def ranked_tiles(gemm: Gemm, card: Card) -> list[KernelConfig]:
    return sorted(_fitted(_tiled(gemm, card), gemm, card), key=lambda config: _estimate_us(config, gemm, card))


def _fitted(configs: Iterable[KernelConfig], gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """Keep the bytes of a K block the same for wider types, and shorten the pipeline on cards with less memory."""
    for config in configs:
        config = dataclasses.replace(config, block_k=max(16 * config.slices, config.block_k * 2 // gemm.size))
        while config.stages > 2 and config.shared_bytes(gemm) > card.shared_bytes:
            config = dataclasses.replace(config, stages=config.stages - 1)
        if not config.broken_rule(gemm, card):
            yield config


def _tiled(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    # The matrix units take 32-bit operands only along K; any other layout is transposed through more shared memory.
    matrix_units = not gemm.ieee and not gemm.mixed and (gemm.size == 2 or gemm.k_major)
    short = gemm.depth <= 256
    menu: list[KernelConfig] = []
    if matrix_units and gemm.suits_tma and card.arch >= 90:
        if short:
            # The longer start of 'wide' pays off over a few waves.
            waves = gemm.suits_wide(card) and gemm.tiles(128, 128) > 2 * card.sms
            menu.append(KernelConfig("many", 64, 64, 64, 4, 3))
            menu.append(KernelConfig("wide", 128, 128, 64, 4, 6) if waves else KernelConfig("many", 128, 128, 64, 4, 3))
            menu += [KernelConfig("wide", 128, 256, 64, 8, 4)] * (gemm.tiles(128, 256) > 16 * card.sms)
        elif gemm.suits_wide(card):
            menu += _any_width(gemm)
        else:
            menu += [KernelConfig("many", *tile) for tile in TMA_TILES]
    if matrix_units and gemm.wide_loads:
        menu += [KernelConfig("few", *((*tile[:2], 64, tile[3], 2) if short else tile)) for tile in POINTER_TILES]
    menu = menu or [KernelConfig("few", *tile) for tile in SMALL_TILES]
    if gemm.ieee and gemm.m > 16 and card.gluon:
        menu += [KernelConfig("scalar", *tile) for tile in IEEE_TILES]
    for config in menu:
        tiles, blocks = gemm.tiles(config.block_m, config.block_n), gemm.depth // config.block_k
        # Beside scalar arithmetic, adding the parts costs so little that it pays to even out several waves.
        fills = (1, 2, 4) if config.kernel == "scalar" else (1,)
        for split in {1, *(split_to_fill(tiles, each * card.sms, blocks) for each in fills)}:
            yield dataclasses.replace(config, split_k=split)


def _any_width(gemm: Gemm) -> Iterator[KernelConfig]:
    for block_m, block_n in WIDE_TILES:
        if block_m < 2 * gemm.m or block_m <= 16:
            # Small tiles take deeper blocks, so that each stage is worth its barriers.
            block_k = 256 if block_m + block_n <= 96 else 128 if block_m + block_n <= 160 else 64
            warps = 4 if block_m * block_n <= 128 * 128 else 8
            yield KernelConfig("wide", block_m, block_n, block_k, warps, MOST_STAGES)


def _estimate_us(config: KernelConfig, gemm: Gemm, card: Card) -> float:
    """Waves of tiles, each as slow as its arithmetic or its reads from L2. Only the order matters."""
    block_m, block_n, split = config.block_m, config.block_n, config.split_k
    depth = -(-gemm.k // (config.block_k * split)) * config.block_k
    # A matrix instruction on fewer columns takes no less time.
    area = (
        config.sides[0] * sum(max(part, 46) for part in config.parts) if config.kernel == "wide" else block_m * block_n
    )
    sm_flop_per_us = 0.2e6 if gemm.ieee else 13e6 / gemm.size
    # Small tiles fetch their operands from shared memory more often for the same arithmetic.
    refetch = 3 if config.kernel == "wide" else 12
    arithmetic = 2 * area * depth / sm_flop_per_us * (1 + refetch / block_m + refetch / block_n)
    reading = (block_m + block_n) * depth * gemm.size / 133e3
    storing = 0.25 / config.resident(gemm, card) + block_m * block_n / 20e3
    tile = (soft_max(arithmetic, reading, 8) + storing) * (1.3 if config.kernel == "few" else 1)
    waves = gemm.tiles(block_m, block_n) * split / card.sms
    if config.kernel == "scalar":  # it takes eight warps to keep an SM busy
        waves = max(waves, 8 / config.warps)
    waves = 0.83 * math.ceil(waves) + 0.17 * waves  # the tiles of a last, partial wave run faster
    from_dram = gemm.batch * (gemm.k * gemm.n + gemm.m * (gemm.k + gemm.n)) * gemm.size / 3.1e6
    adding = 1.7 + 8 * gemm.batch * gemm.m * gemm.n * split / 2.2e6 if split > 1 else 0
    return soft_max(from_dram, waves * tile, 4) + adding


def soft_max(first: float, second: float, sharpness: int) -> float:
    """For two things that overlap, but not fully."""
    return (first**sharpness + second**sharpness) ** (1 / sharpness)
