"""Which configs suit a quantised or grouped product, best guess first. The constants are fitted to Hopper's times."""

import dataclasses
import math
from collections.abc import Iterator

from sweep.kernels.choose import MOST_CANDIDATES, soft_max
from sweep.kernels.choose_streaming import split_to_fill
from sweep.kernels.config import MOST_STAGES, Card, KernelConfig
from sweep.kernels.scaled.config import Geometry, ScaledGemm, shortened

CLOCKS_PER_US = 1750
BYTES_PER_US = 3.1e6
THIN = (16, 32, 48, 64, 112)  # widths
UNHIDDEN_US = 0.8  # under pdl, how long FP4's unpacking stands still if a program must wait for another to leave
DOUBT = 1.15  # how far off the estimate can be


def candidates(gemm: ScaledGemm, card: Card) -> list[KernelConfig]:
    if not gemm.streams:
        fitted = [shortened(config, gemm, card, 1) for config in _portable(gemm, card)]
        return list(dict.fromkeys(filter(None, fitted)))
    rings = [Geometry(config, gemm) for config in dict.fromkeys(filter(None, _streamed(gemm, card)))]
    estimates = {ring.config: _estimate_us(ring, card) for ring in rings}
    ranked = sorted(estimates, key=estimates.__getitem__)
    leaders: dict[tuple, KernelConfig] = {}
    for config in ranked:
        if estimates[config] <= DOUBT * estimates[ranked[0]]:
            leaders.setdefault(_family(config, gemm), config)
    found, vectors = list(dict.fromkeys([*leaders.values(), *ranked])), _vectors(gemm)
    return (vectors + found if gemm.k <= 8192 else found[:1] + vectors + found[1:])[:MOST_CANDIDATES]


def _vectors(gemm: ScaledGemm) -> list[KernelConfig]:
    """For one token. They start sooner than a ring, unless pdl hides its start."""
    if gemm.m > 1 or gemm.bits != 8 or gemm.experts or gemm.pdl or gemm.k < 1024:
        return []
    by_waste = sorted((2, 4, 1), key=lambda warps: -gemm.k % (1024 * warps))
    return [KernelConfig("vector", 1, 2, 1024 * warps, warps, 1) for warps in by_waste[:2]]


def _family(config: KernelConfig, gemm: ScaledGemm) -> tuple:
    """Each one's best is tried, since the estimate errs most between them. Which width fits depends on routing."""
    return config.kernel, config.block_m, gemm.experts and config.block_n


def _fitting_rows(gemm: ScaledGemm) -> int:
    return 1 << (gemm.rows - 1).bit_length()


def _portable(gemm: ScaledGemm, card: Card) -> Iterator[KernelConfig]:
    rows = min(128, max(16, _fitting_rows(gemm)))
    for block_m, block_n, warps in ((rows, 128, 8), (min(rows, 64), 64, 4), (16, 32, 2))[rows < 128 :]:
        split = 1 if gemm.experts else split_to_fill(gemm.tiles(block_m, block_n), 4 * card.sms, gemm.k // 256)
        for each in (split, 1):
            yield KernelConfig("portable", block_m, block_n, 128, warps, 3, each)


def _streamed(gemm: ScaledGemm, card: Card) -> Iterator[KernelConfig | None]:
    rows = max(8, _fitting_rows(gemm))
    menu = []
    if rows <= 64:
        menu += [("thin", min(rows, 32), n, warps * gemm.chunk, warps) for n in THIN for warps in (4, 8)]
    for block_m in (each for each in (8, 16, 32, 64, 128, 256) if min(rows // 2, 64) <= each <= rows):
        for deep in (128, 256)[block_m < 64 : 1 + (block_m < 256)]:
            menu += [("broad", block_m, n, deep, warps) for n, warps in ((32, 4), (64, 4), (64, 8), (128, 8))]
        menu += [("broad", block_m, n, gemm.chunk, 8) for n in (128, 256) if block_m * n == 128 * 256]
        if gemm.experts and gemm.bits == 4 and block_m <= 16:  # finding a tile's expert takes issue slots too
            menu += [("broad", block_m, 256, deep, 8) for deep in (128, 256)]
    for tile in menu:
        config = KernelConfig(*tile, MOST_STAGES)
        tiles = gemm.tiles(config.block_m, config.block_n)
        short = config.block_m <= 16 and config.block_n > 16  # such a call is brief, and a short ring starts sooner
        for resident in (1, 2):
            most = min(8, resident * card.sms // tiles, gemm.k // (2 * config.block_k))
            for split in {1, max(1, most if config.kernel == "broad" and not gemm.experts else 1)}:
                for stages in (MOST_STAGES, 3) if short and resident == 2 else (MOST_STAGES,):
                    yield shortened(dataclasses.replace(config, split_k=split, stages=stages), gemm, card, resident)


def _step_clocks(ring: Geometry, sharing: int) -> float:
    """Of one stage, with so many programs on the SM."""
    config, gemm = ring
    if ring.groups:
        width = config.block_m if ring.swapped else config.block_n
        products = config.block_m * config.block_n // (64 * width) * ring.chunks
        between = 130 if gemm.bits == 4 else 75 + 0.2 * width * gemm.promotes
        alone = products / ring.groups * (2 * max(width, 16) + between) + 40
        busy = products * (2.0 * width + 66)
    else:
        per_box = {4: 23, 8: 16, 16: 11}[gemm.bits] + config.block_m * gemm.chunk / 16
        busy = config.warps / 4 * (ring.boxes * per_box + config.block_m * (1 if gemm.bits == 8 else 2) + 14)
        alone = busy + 80
    fed = soft_max(sharing * ring.stage_bytes / 103, 760 / (config.stages - 1), 3)  # L2's rate, and its latency
    return soft_max(max(alone, sharing * busy), fed, 3)


def _estimate_us(ring: Geometry, card: Card) -> float:
    """Only the order matters."""
    config, gemm = ring
    tiles, split = gemm.tiles(config.block_m, config.block_n) * config.split_k, config.split_k
    per_sm, steps = math.ceil(tiles / card.sms), math.ceil(gemm.k / (config.block_k * split))
    sharing = min(per_sm, ring.resident(card))
    ending = 400 + (config.block_m * config.block_n / 26 if ring.groups else 120 * ring.boxes)
    working = per_sm / sharing * (steps * _step_clocks(ring, sharing) + ending) / CLOCKS_PER_US
    if gemm.pdl and gemm.bits == 4 and not gemm.experts and not ring.leaves_room(card):
        working += UNHIDDEN_US
    stages = min(tiles, sharing * card.sms) * min(config.stages - 1, steps * per_sm / sharing)
    in_flight = stages * config.block_n * config.block_k * gemm.bits / 8
    # Too few bytes in flight leave the memory idle. With many, the first stage is late, unless pdl hides that.
    from_dram = gemm.weights * gemm.n * gemm.k * gemm.bits / 8 / BYTES_PER_US * soft_max(1, 1.4e6 / in_flight, 3)
    starting = 0 if gemm.pdl else 0.084 * config.stages + 0.19 * in_flight / BYTES_PER_US
    adding = 1.35 + 1.4e-6 * gemm.batch * gemm.m * gemm.n * split if split > 1 else 0
    return starting + soft_max(from_dram, working, 3) + adding
