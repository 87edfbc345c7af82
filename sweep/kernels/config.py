"""A kernel's tunable choices, and the rules that they must keep."""

from dataclasses import dataclass
from typing import NamedTuple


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
    aligned: bool  # every row of A, B and C is dense and starts on 16 bytes, as TMA needs


@dataclass(frozen=True)
class KernelConfig:
    kernel: str  # "few" or "many"
    block_m: int
    block_n: int
    block_k: int
    warps: int
    stages: int
    split_k: int = 1

    def broken_rule(self, gemm: Gemm, card: Card) -> str | None:
        """Why this config cannot run the product, or None if it can."""
        if self.kernel not in ("few", "many"):
            return f"kernel must be 'few' or 'many', not '{self.kernel}'"
        for name, least, most in (("block_m", 1, 256), ("block_n", 16, 256), ("block_k", 16, 1024), ("warps", 1, 16)):
            value = getattr(self, name)
            if not least <= value <= most or value & (value - 1):
                return f"{name} must be a power of two from {least} to {most}, not {value}"
        if self.stages < 1:
            return f"stages must be at least 1, not {self.stages}"
        if not 1 <= self.split_k <= max(1, -(-gemm.k // self.block_k)):
            return f"split_k={self.split_k} must lie between 1 and the number of K blocks"
        if self.block_m * self.block_n > 128 * 32 * self.warps:
            return f"a {self.block_m}×{self.block_n} tile needs over 128 registers a thread with {self.warps} warps"
        if self.kernel == "many":
            if card.arch < 90:
                return "the 'many' kernel needs TMA (sm_90 or later)"
            if not gemm.aligned:
                return "the 'many' kernel needs dense rows that start on 16 bytes"
            if self.block_m < 8 or self.block_k > 256:
                return "the 'many' kernel needs block_m of at least 8 and block_k of at most 256"
        needed = self.shared_bytes(gemm)
        if needed > card.shared_bytes:
            return f"needs {needed} bytes of shared memory, and the card has {card.shared_bytes}"
        return None

    def shared_bytes(self, gemm: Gemm) -> int:
        pipeline = self.stages * (self.block_m + self.block_n) * self.block_k * gemm.size
        if self.kernel == "few":
            return pipeline
        # Half a tile is staged for the store while the next tile's loads are in flight.
        return pipeline + self.block_m * self.block_n // 2 * (4 if self.split_k > 1 else gemm.out_size) + 1024
