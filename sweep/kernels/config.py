"""A kernel's tunable choices, and the rules that they must keep."""

from dataclasses import dataclass
from typing import NamedTuple

# For each kernel, the ranges of block_m, block_n and block_k.
BLOCK_RANGES = {
    "vector": ((1, 16), (1, 64), (16, 8192)),
    "direct": ((8, 32), (16, 64), (32, 4096)),
    "few": ((1, 256), (8, 256), (16, 1024)),
    "scalar": ((32, 256), (64, 256), (32, 32)),
    "many": ((8, 256), (16, 256), (16, 256)),
    "wide": ((8, 384), (8, 384), (64, 256)),
}
HOPPER_SHARED_BYTES = 227 << 10
MOST_STAGES = 10  # that a default config asks for
STAGING_BYTES = 32 << 10  # of the 'wide' kernel's stores


class Card(NamedTuple):
    """What the kernels need to know of a GPU."""

    arch: int  # 90 for sm_90
    sms: int
    shared_bytes: int  # per block
    gluon: bool = True  # Triton's interpreter cannot run it


class Gemm(NamedTuple):
    """What the kernels need to know of a product."""

    batch: int
    m: int
    n: int
    k: int
    size: int  # bytes per element of B
    out_size: int
    ieee: bool  # fp32 on the scalar units
    k_major: bool  # A and B are both contiguous along K
    wide_loads: bool  # Triton can prove that rows of A and B start and end on 16 bytes
    suits_tma: bool  # the rows of A, B and C are dense and start on 16 bytes
    mixed: bool = False  # A is fp32, and B is not
    pdl: bool = False
    dense_rows: bool = False  # TMA can take A and B each as one run of rows along K

    @property
    def depth(self) -> int:
        """K, as if B were 16-bit."""
        return self.k * self.size // 2

    def tiles(self, block_m: int, block_n: int) -> int:
        return self.batch * -(-self.m // block_m) * -(-self.n // block_n)

    def suits_direct(self, card: Card) -> bool:
        return card.gluon and self.size == 2 and self.k_major

    def suits_wide(self, card: Card) -> bool:
        return card.arch == 90 and self.suits_direct(card) and not self.mixed


@dataclass(frozen=True)
class KernelConfig:
    kernel: str
    block_m: int
    block_n: int
    block_k: int
    warps: int
    stages: int
    split_k: int = 1  # parts of K that go to different programs, and are added by a second kernel
    slices: int = 1  # parts of each K block that go to different warps of one program

    def broken_rule(self, gemm: Gemm, card: Card) -> str | None:
        """Why this config cannot run the product, or None if it can. 'thin' has its rules in a module of its own."""
        if self.kernel not in BLOCK_RANGES:
            return f"kernel must be one of {', '.join(BLOCK_RANGES)}, thin, not '{self.kernel}'"
        ranges = dict(zip(("block_m", "block_n", "block_k"), BLOCK_RANGES[self.kernel], strict=True))
        ranges |= {"warps": (1, 16), "slices": (1, min(self.warps, self.block_k // 16) if self.kernel == "few" else 1)}
        if self.kernel == "wide":
            if rule := self._broken_wide_rule(gemm, card):
                return rule
            del ranges["block_m"], ranges["block_n"]
        for name, (least, most) in ranges.items():
            value = getattr(self, name)
            if not least <= value <= most or value & (value - 1):
                return f"{name} must be a power of two from {least} to {most} for this kernel, not {value}"
        if self.stages < 1:
            return f"stages must be at least 1, not {self.stages}"
        most_split = 1 if self.kernel in ("vector", "direct") else min(64, -(-gemm.k // self.block_k))
        if not 1 <= self.split_k <= most_split:
            return f"split_k must be from 1 to {most_split} here, not {self.split_k}"
        if self.kernel == "direct" and (rule := self._broken_direct_rule(gemm, card)):
            return rule
        parts = {"vector": self.block_k * gemm.size // 16, "direct": self.warps}.get(self.kernel, self.slices)
        registers = 192 if self.kernel == "wide" else 128  # its feeding warp gives up most of its own
        if self.block_m * self.block_n * parts > registers * 32 * self.warps:
            tile = f"{self.block_m}×{self.block_n}"
            return f"a {tile} tile needs over {registers} registers a thread with {self.warps} warps"
        if self.kernel == "scalar" and not (gemm.ieee and card.gluon and self.warps > 1 and self.stages > 1):
            return "the 'scalar' kernel needs IEEE fp32, and 2 or more of both warps and stages"
        if self.kernel == "many" and gemm.mixed:
            return "the 'many' kernel needs A and B in the same format"
        if self.kernel == "many" and card.arch < 90:
            return "the 'many' kernel needs TMA (sm_90 or later)"
        if self.kernel in ("many", "wide") and not gemm.suits_tma:
            return f"the '{self.kernel}' kernel needs dense rows that start on 16 bytes"
        if (needed := self.shared_bytes(gemm)) > card.shared_bytes:
            return f"needs {needed} bytes of shared memory, and the card has {card.shared_bytes}"
        return None

    def _broken_direct_rule(self, gemm: Gemm, card: Card) -> str | None:
        if not gemm.suits_direct(card):
            return "the 'direct' kernel needs 16-bit weights, and inputs that are contiguous along K"
        if self.block_k < 32 * self.warps:
            return "the 'direct' kernel needs a block_k of at least 32 for each warp"
        if self._block_bytes(gemm) > 4 * 96 * 32 * self.warps:
            return f"a block of A and B needs over 96 registers a thread with {self.warps} warps"
        return None

    def _broken_wide_rule(self, gemm: Gemm, card: Card) -> str | None:
        if not gemm.suits_wide(card):
            return "the 'wide' kernel needs sm_90, and 16-bit inputs that are contiguous along K"
        if self.warps not in (4, 8) or self.stages < 2:
            return "the 'wide' kernel needs 4 or 8 warps, and 2 stages or more"
        rigid, width = self.sides
        if rigid not in (64, 128, 256) or rigid < 16 * self.warps:
            return "block_m or block_n must be 64, 128 or 256, and at least 16 for each warp"
        if not 8 <= width <= 384 or width % 8 or width.bit_count() > 3:
            return f"the tile's other side must be a sum of up to three powers of two from 8 to 256, not {width}"
        return None

    @property
    def swapped(self) -> bool:
        """For 'wide': whether the side that the warps divide, the rigid one, runs along N."""
        return self.block_m not in (64, 128, 256) or self.block_m < 16 * self.warps

    @property
    def sides(self) -> tuple[int, int]:
        """The rigid one first."""
        return (self.block_n, self.block_m) if self.swapped else (self.block_m, self.block_n)

    @property
    def parts(self) -> list[int]:
        return [1 << bit for bit in range(8, 2, -1) if self.sides[1] >> bit & 1]

    @property
    def halves(self) -> bool:
        """Whether the rigid operand goes through registers: it pays with several parts, and a second warp group."""
        return len(self.parts) > 1 and self.sides[0] == 16 * self.warps == 128

    def stored_width(self, gemm: Gemm) -> int:
        """For 'wide': how much of a tile is staged for a store. It is halved where that makes room for a stage."""
        staging = STAGING_BYTES >> (self._ring_bytes(gemm) + STAGING_BYTES > HOPPER_SHARED_BYTES)
        return min(self.parts[0], 128, staging // (self.sides[0] * self._written_size(gemm)))

    def _block_bytes(self, gemm: Gemm) -> int:
        return (self.block_m * (1 + gemm.mixed) + self.block_n) * self.block_k * gemm.size

    def _ring_bytes(self, gemm: Gemm) -> int:
        return self.stages * self._block_bytes(gemm) + 1024

    def _written_size(self, gemm: Gemm) -> int:
        return 4 if self.split_k > 1 else gemm.out_size

    def resident(self, gemm: Gemm, card: Card) -> int:
        """Programs that run at once on one SM, and hide each other's latency."""
        return max(1, min(4, card.shared_bytes // self.shared_bytes(gemm)))

    def shared_bytes(self, gemm: Gemm) -> int:
        if self.kernel == "vector":
            return 0
        if self.kernel == "direct":
            return self.warps * self.block_m * self.block_n * 4
        pipeline = self._ring_bytes(gemm)
        if gemm.mixed:  # the matrix units read A's pieces from there
            pipeline += 8 * self.block_m * self.block_k
        if self.kernel in ("few", "scalar"):
            return pipeline
        if self.kernel == "wide":
            return pipeline + self.sides[0] * self.stored_width(gemm) * self._written_size(gemm)
        # Half a tile is staged for the store while the next tile's loads are in flight.
        staged = self.block_m * self.block_n // 2 * self._written_size(gemm)
        return pipeline + staged + (self.block_m * self.block_n * 4 if self.block_m < 64 else 0)
