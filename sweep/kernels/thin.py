"""16-bit weights through the 'thin' kernel, which was made for quantised ones: its rules, and when it suits."""

from collections.abc import Iterator

from sweep.kernels.config import Card, Gemm, KernelConfig
from sweep.kernels.scaled import config as scaled

WIDTHS = (32, 48, 16, 64)  # of two that load the SMs alike, the earlier is faster


def as_scaled(gemm: Gemm, card: Card) -> scaled.ScaledGemm:
    streams = gemm.dense_rows and scaled.can_stream(gemm.k, 16, card)
    return scaled.ScaledGemm(*gemm[:4], 16, 0, gemm.out_size, False, streams, False, gemm.pdl, mixed=gemm.mixed)


def broken_rule(config: KernelConfig, gemm: Gemm, card: Card) -> str | None:
    if gemm.size != 2:
        return "the 'thin' kernel needs 16-bit weights"
    return scaled.broken_rule(config, as_scaled(gemm, card), card)


def leads(gemm: Gemm, card: Card) -> bool:
    """Whether it is the likely winner. Elsewhere it is as fast as the kernels that compile sooner."""
    if gemm.mixed:
        return gemm.m <= 16 and 2 * gemm.tiles(16, 16) > card.sms
    return gemm.pdl and gemm.m <= 32


def configs(gemm: Gemm, card: Card) -> Iterator[KernelConfig]:
    """Best guess first: the width that leaves the busiest SM the fewest rows."""
    narrow = gemm.tiles(16, 32) <= card.sms
    if gemm.size != 2 or gemm.m > (64 if narrow else 32) or gemm.k < 1024:
        return
    rows = 8 if gemm.m <= 8 else 16 if gemm.m <= 16 or narrow else 32
    for width in sorted(WIDTHS, key=lambda width: -(-gemm.tiles(rows, width) // card.sms) * width):
        # A short ring starts sooner. Under pdl, one that fills the SM makes the next kernel's program start, and read
        # its weights, just when the memory would fall idle; one that starts earlier gains nothing.
        most = 8 if gemm.pdl else 3 if gemm.mixed and gemm.tiles(rows, width) <= card.sms else 4
        warps = 8 if width == 16 or gemm.m > rows else 4
        config = KernelConfig("thin", rows, width, 64 * warps, warps, most)
        if fitted := scaled.shortened(config, as_scaled(gemm, card), card, 1):
            yield fitted
