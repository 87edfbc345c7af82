"""Configs for few tokens, best guess first. The time is that of reading the weights: bytes in flight count."""

from collections.abc import Iterator

from sweep.kernels.config import MOST_STAGES, Card, Gemm, KernelConfig


def split_to_fill(tiles: int, programs: int, blocks: int) -> int:
    """The largest power of two that makes at most `programs`, each with two K blocks or more."""
    return 1 << max(1, min(programs // tiles, blocks // 2, 64)).bit_length() - 1


def streaming(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """Each block_k is for 16-bit weights. Some of the configs may break a rule."""
    if gemm.m > 32 or not gemm.wide_loads:
        return
    rows = 8 if gemm.m <= 8 else 16
    if gemm.m > 16:
        if gemm.depth >= 1024 and gemm.tiles(rows, 16) <= card.sms and _keeps_k_whole(rows, gemm, card):
            yield _direct(rows, 16, 64, gemm, card)
        return
    if gemm.mixed and gemm.depth >= 256:
        yield from _mixed(rows, gemm, card)
        return
    if gemm.m == 1 or gemm.ieee:
        yield from _vector(gemm, card)
    if gemm.ieee:
        return
    if gemm.depth <= 256:
        for tile in ((32, 128, 2, 2), (64, 64, 4, 2), (32, 64, 2, 2), (16, 64, 1, 2)):
            yield KernelConfig("few", rows, *tile)
        return
    if gemm.tiles(rows, 16) <= card.sms:
        yield from _narrow(rows, gemm, card)
    yield from _usual(rows, gemm, card)


def _vector(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    if gemm.k_major and gemm.depth >= 1024 and gemm.tiles(16, 4) >= card.sms:
        if gemm.m == 1 and (gemm.depth % 2048 == 0 or gemm.depth > 8192):
            yield KernelConfig("vector", 1, 2, 2048, 8, 1)
            yield KernelConfig("vector", 1, 4, 2048, 4, 1)
        for block_n in (4, 8):
            yield KernelConfig("vector", 1 << (gemm.m - 1).bit_length(), block_n, 1024, 4, 1)


def _direct(rows: int, block_n: int, depth: int, gemm: Gemm, card: Card) -> KernelConfig:
    """With as many warps as run at once, at 16 to an SM, each taking `depth` of K at a time."""
    warps = min(16, max(4, split_to_fill(gemm.tiles(rows, block_n), 16 * card.sms, 2 * gemm.k // depth)))
    return KernelConfig("direct", rows, block_n, warps * depth, warps, 1)


def _usual(rows: int, gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    broad = [KernelConfig("few", rows, 64, 128, 4, 6), KernelConfig("few", rows, 64, 256, 4, 3)]
    if gemm.tiles(rows, 64) > card.sms:  # with fewer stages two programs share an SM, and the last wave is fuller
        broad = [KernelConfig("few", rows, 64, 128, 4, 4), KernelConfig("few", rows, 128, 128, 4, 3)]
    if not gemm.k_major:  # rows of B run along N, so a narrow tile would read 32 bytes of each
        yield from broad
    if rows == 8:
        yield KernelConfig("few", 8, 16, 256, 2, 4, slices=2)
        yield KernelConfig("few", 8, 16, 512, 4, 3, slices=4)
    yield KernelConfig("wide", rows, 64, 256, 4, MOST_STAGES)
    yield KernelConfig("direct", rows, 16, 1024, 8, 1)
    yield KernelConfig("direct", rows, 16, 512, rows // 2, 1)
    if gemm.m == 2:
        yield from _vector(gemm, card)
    yield from broad
    yield KernelConfig("few", rows, 16, 512, 2, 3)


def _keeps_k_whole(rows: int, gemm: Gemm, card: Card) -> bool:
    """A second kernel costs more than idle SMs do, unless they are most of the card and K is long."""
    return gemm.depth <= 4096 or 2 * gemm.tiles(rows, 16) >= card.sms


def _narrow(rows: int, gemm: Gemm, card: Card) -> list[KernelConfig]:
    """Too few columns to occupy the card: the smallest tiles, or else K split among programs."""
    whole = [_direct(8, 16, 128, gemm, card)] * (gemm.tiles(8, 16) <= card.sms) + [_direct(rows, 16, 64, gemm, card)]
    whole += [KernelConfig("few", 8, 8, 1024, 4, 3, slices=4)] * gemm.k_major
    split = [
        KernelConfig("few", rows, n, k, warps, 4, split_to_fill(gemm.tiles(rows, n), 2 * card.sms, gemm.depth // k))
        for n, k, warps in ((64, 64, 4), (16, 256, 1), (32, 128, 2))
    ]
    return whole + split if _keeps_k_whole(rows, gemm, card) else split + whole


def _mixed(rows: int, gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """A is twice as large, and each tile must cut it into pieces. So tiles are broader, and K is split to make up."""

    def filling(block_n: int, block_k: int, slices: int, per_sm: int) -> KernelConfig:
        split = split_to_fill(gemm.tiles(rows, block_n), per_sm * card.sms, gemm.k // block_k)
        return KernelConfig("few", rows, block_n, block_k, 4, 4, split, slices)

    if gemm.m == 1 and gemm.k_major and gemm.depth >= 2048:
        yield KernelConfig("vector", 1, 4, 2048, 8, 1)
    if gemm.tiles(rows, 16) > card.sms:
        yield _direct(rows, 32, 64, gemm, card)
        yield KernelConfig("direct", rows, 16, 512, 8, 1)
    elif _keeps_k_whole(rows, gemm, card):
        yield _direct(rows, 16, 64, gemm, card)
    sliced, whole = [filling(32, 128, 4, 2)], [filling(64, 64, 1, 3), filling(128, 64, 1, 2)]
    sliced.insert(0 if sliced[0].split_k == 1 else 1, KernelConfig("few", rows, 32, 256, 4, 3, slices=4))
    if gemm.k > gemm.n:
        whole.reverse()
    yield from sliced + whole if rows == 8 else whole + sliced
