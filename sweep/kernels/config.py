"""A kernel's tunable choices, and the rules that they must keep."""

from dataclasses import dataclass
from typing import NamedTuple

# For each kernel, the ranges of block_m, block_n and block_k.
BLOCK_RANGES = {
    "vector": ((1, 16), (1, 64), (16, 8192)),
    "few": ((1, 256), (8, 256), (16, 1024)),
    "many": ((8, 256), (16, 256), (16, 256)),
}


class Card(NamedTuple):
    """What the kernels need to know of a GPU."""

    arch: int  # 90 for sm_90
    sms: int
    shared_bytes: int  # per block


class Gemm(NamedTuple):
    """What the kernels need to know of a product."""

    batch: int
    m: int
    n: int
    k: int
    size: int  # bytes per input element
    out_size: int
    ieee: bool  # fp32 on the scalar units
    k_major: bool  # A and B are both contiguous along K
    wide_loads: bool  # Triton can prove that rows of A and B start and end on 16 bytes
    suits_tma: bool  # the rows of A, B and C are dense and start on 16 bytes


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
        """Why this config cannot run the product, or None if it can."""
        if self.kernel not in BLOCK_RANGES:
            return f"kernel must be one of {', '.join(BLOCK_RANGES)}, not '{self.kernel}'"
        ranges = dict(zip(("block_m", "block_n", "block_k"), BLOCK_RANGES[self.kernel], strict=True))
        ranges |= {"warps": (1, 16), "slices": (1, min(self.warps, self.block_k // 16) if self.kernel == "few" else 1)}
        for name, (least, most) in ranges.items():
            value = getattr(self, name)
            if not least <= value <= most or value & (value - 1):
                return f"{name} must be a power of two from {least} to {most} for this kernel, not {value}"
        if self.stages < 1:
            return f"stages must be at least 1, not {self.stages}"
        most_split = 1 if self.kernel == "vector" else min(64, -(-gemm.k // self.block_k))
        if not 1 <= self.split_k <= most_split:
            return f"split_k must be from 1 to {most_split} here, not {self.split_k}"
        parts = self.block_k * gemm.size // 16 if self.kernel == "vector" else self.slices
        if self.block_m * self.block_n * parts > 128 * 32 * self.warps:
            return f"a {self.block_m}×{self.block_n} tile needs over 128 registers a thread with {self.warps} warps"
        if self.kernel == "many" and card.arch < 90:
            return "the 'many' kernel needs TMA (sm_90 or later)"
        if self.kernel == "many" and not gemm.suits_tma:
            return "the 'many' kernel needs dense rows that start on 16 bytes"
        if (needed := self.shared_bytes(gemm)) > card.shared_bytes:
            return f"needs {needed} bytes of shared memory, and the card has {card.shared_bytes}"
        return None

    def resident(self, gemm: Gemm, card: Card) -> int:
        """Programs that run at once on one SM, and hide each other's latency."""
        return max(1, min(4, card.shared_bytes // self.shared_bytes(gemm)))

    def shared_bytes(self, gemm: Gemm) -> int:
        if self.kernel == "vector":
            return 0
        pipeline = self.stages * (self.block_m + self.block_n) * self.block_k * gemm.size + 1024
        if self.kernel == "few":
            return pipeline
        # Half a tile is staged for the store while the next tile's loads are in flight.
        staged = self.block_m * self.block_n // 2 * (4 if self.split_k > 1 else gemm.out_size)
        return pipeline + staged + (self.block_m * self.block_n * 4 if self.block_m < 64 else 0)
