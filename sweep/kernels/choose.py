"""Which configs suit a product on a card, best guess first. The rules and constants come from Hopper."""

import dataclasses
import math
from collections.abc import Iterable, Iterator

from sweep.kernels.config import Card, Gemm, KernelConfig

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
    *((tokens, 64) for tokens in (16, 32, 48, 80, 104, 144)),
    *((64, columns) for columns in (32, 64, 96, 128, 192, 256)),
    *((tokens, 128) for tokens in (16, 32, 96, 144, 160, 192, 208)),
    *((128, columns) for columns in (128, 160, 192, 224, 256)),
    *((tokens, 256) for tokens in (32, 160, 192)),
)
MOST_STAGES = 10
SHORT_K_TMA_TILES = ((64, 64, 64, 4, 3), (128, 128, 64, 4, 3))
POINTER_TILES = (
    (16, 64, 128, 4, 6),
    (32, 64, 128, 4, 4),
    (64, 64, 128, 4, 4),
    (128, 128, 64, 4, 3),
    (256, 128, 64, 8, 3),
)
# For scalar loads or scalar arithmetic, where a thread's addresses and operands compete for its registers.
SMALL_TILES = ((16, 32, 64, 4, 3), (32, 32, 64, 4, 3), (64, 64, 32, 4, 3), (128, 64, 32, 4, 3), (128, 128, 32, 8, 3))


def candidates(gemm: Gemm, card: Card) -> list[KernelConfig]:
    streaming = list(_fitted(_streaming(gemm, card), gemm, card))
    return list(dict.fromkeys(streaming + ranked_tiles(gemm, card)))[:MOST_CANDIDATES]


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


def _tiles(gemm: Gemm, block_m: int, block_n: int) -> int:
    return gemm.batch * -(-gemm.m // block_m) * -(-gemm.n // block_n)


def _split_to_fill(tiles: int, programs: int, blocks: int) -> int:
    """The largest power of two that makes at most `programs`, each with two K blocks or more."""
    return 1 << max(1, min(programs // tiles, blocks // 2, 64)).bit_length() - 1


def _streaming(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """Up to 16 tokens the time is that of reading the weights, so what counts is bytes in flight on every SM."""
    if gemm.m > 16 or not gemm.wide_loads:
        return
    rows, depth = (8 if gemm.m <= 8 else 16), gemm.k * gemm.size // 2
    exact_rows = 1 << (gemm.m - 1).bit_length()
    if gemm.mixed and depth >= 256:
        yield from _streaming_mixed(rows, gemm, card)
        return
    if gemm.k_major and depth >= 1024 and gemm.m <= (16 if gemm.ieee else 2) and _tiles(gemm, 16, 4) >= card.sms:
        if gemm.m == 1 and depth >= 2048:
            yield KernelConfig("vector", 1, 4, 2048, 4, 1)
            yield KernelConfig("vector", 1, 2, 2048, 8, 1)
        yield KernelConfig("vector", exact_rows, 4, 1024, 4, 1)
        yield KernelConfig("vector", exact_rows, 8, 1024, 4, 1)
    if gemm.ieee:
        return
    if depth <= 256:
        yield from (KernelConfig("few", rows, *tile) for tile in ((64, 64, 4, 2), (16, 128, 1, 2), (32, 128, 2, 2)))
        return
    if 2 * _tiles(gemm, rows, 16) < card.sms + 32:  # too narrow to occupy the card without splitting K
        for block_n, block_k, warps in ((64, 64, 4), (16, 256, 1), (32, 128, 2)):
            split = _split_to_fill(_tiles(gemm, rows, block_n), 2 * card.sms, depth // block_k)
            yield KernelConfig("few", rows, block_n, block_k, warps, 4, split)
    broad = [KernelConfig("few", rows, 64, 128, 4, 6), KernelConfig("few", rows, 64, 256, 4, 3)]
    if _tiles(gemm, rows, 64) > card.sms:  # with fewer stages two programs share an SM, and the last wave is fuller
        broad[:0] = KernelConfig("few", rows, 64, 128, 4, 4), KernelConfig("few", rows, 128, 128, 4, 3)
    if gemm.pdl:  # it fetches weights while the previous kernel ends
        broad.insert(0, KernelConfig("wide", rows, 64, 256, 4, MOST_STAGES))
    if not gemm.k_major:  # rows of B run along N, so a narrow tile would read 32 bytes of each
        yield from broad
    if rows == 8:
        yield KernelConfig("few", 8, 16, 256, 4, 4, slices=4)
        yield KernelConfig("few", 8, 16, 256, 2, 4, slices=2)
        yield KernelConfig("few", 8, 16, 512, 4, 3, slices=4)
        if _tiles(gemm, 8, 16) < 2 * card.sms:
            yield KernelConfig("few", 8, 8, 1024, 4, 3, slices=4)
    else:
        # A narrow tile reads as much of A as of B, which pays only while all of them run at once.
        if _tiles(gemm, 16, 16) > 2 * card.sms:
            yield from broad
        yield KernelConfig("few", 16, 32, 128, 4, 8)
        yield KernelConfig("few", 16, 16, 512, 2, 3)
    yield from broad


def _streaming_mixed(rows: int, gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """A is twice as large, and each tile must cut it into pieces. So tiles are broader, and K is split to make up."""

    def filling(block_n: int, block_k: int, slices: int, per_sm: int) -> KernelConfig:
        split = _split_to_fill(_tiles(gemm, rows, block_n), per_sm * card.sms, gemm.k // block_k)
        return KernelConfig("few", rows, block_n, block_k, 4, 4, split, slices)

    sliced, whole = [filling(32, 128, 4, 2)], [filling(64, 64, 1, 3), filling(128, 64, 1, 2)]
    sliced.insert(0 if sliced[0].split_k == 1 else 1, KernelConfig("few", rows, 32, 256, 4, 3, slices=4))
    if gemm.k > gemm.n:
        whole.reverse()
    yield from sliced + whole if rows == 8 else whole + sliced
    if gemm.m == 1 and gemm.k_major:
        yield KernelConfig("vector", 1, 4, 1024, 4, 1)


def _tiled(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    # The matrix units take 32-bit operands only along K; any other layout is transposed through more shared memory.
    matrix_units = not gemm.ieee and not gemm.mixed and (gemm.size == 2 or gemm.k_major)
    short = gemm.k * gemm.size <= 512
    menu: list[KernelConfig] = []
    if matrix_units and gemm.suits_tma and card.arch >= 90:
        if short:
            menu += [KernelConfig("many", *tile) for tile in SHORT_K_TMA_TILES]
            menu += [KernelConfig("wide", 128, 128, 64, 4, 6)] * gemm.suits_wide(card)
        elif gemm.suits_wide(card):
            menu += _any_width(gemm)
        else:
            menu += [KernelConfig("many", *tile) for tile in TMA_TILES]
    if matrix_units and gemm.wide_loads:
        menu += [KernelConfig("few", *((*tile[:2], 64, tile[3], 2) if short else tile)) for tile in POINTER_TILES]
    for config in menu or [KernelConfig("few", *tile) for tile in SMALL_TILES]:
        tiles, blocks = _tiles(gemm, config.block_m, config.block_n), gemm.k * gemm.size // (2 * config.block_k)
        for split in {1, _split_to_fill(tiles, card.sms, blocks)}:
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
    tile = (_soft_max(arithmetic, reading, 8) + storing) * (1.3 if config.kernel == "few" else 1)
    waves = _tiles(gemm, block_m, block_n) * split / card.sms
    waves = 0.83 * math.ceil(waves) + 0.17 * waves  # the tiles of a last, partial wave run faster
    from_dram = gemm.batch * (gemm.k * gemm.n + gemm.m * (gemm.k + gemm.n)) * gemm.size / 3.5e6
    adding = 1.3 + 8 * gemm.batch * gemm.m * gemm.n * split / 3.3e6 if split > 1 else 0
    return _soft_max(from_dram, waves * tile, 4) + adding


def _soft_max(first: float, second: float, sharpness: int) -> float:
    """For two things that overlap, but not fully."""
    return (first**sharpness + second**sharpness) ** (1 / sharpness)
