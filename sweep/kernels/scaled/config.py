"""The rules that a config must keep in a quantised or grouped product."""

import dataclasses
from typing import NamedTuple

from sweep.kernels.config import Card, KernelConfig
from sweep.kernels.scaled.shuffle import CHUNK

KERNELS = ("portable", "vector", "thin", "broad")
STAGED_BYTES = 8 << 10  # of a group's stores
FEEDER_REGISTERS = 40


def can_stream(k: int, bits: int, card: Card) -> bool:
    return card.arch == 90 and card.gluon and k % CHUNK[bits] == 0


class ScaledGemm(NamedTuple):
    """What the kernels need to know of a product."""

    batch: int
    m: int
    n: int
    k: int
    bits: int  # of the weights
    depth: int  # of their scales' blocks along K, or 0
    out_size: int
    shuffled: bool
    streams: bool  # the ring can be fed from these operands
    tma_out: bool  # TMA can store its tiles
    pdl: bool = False
    fast_accum: bool = False
    experts: int = 0  # of a grouped product, whose batch is 1
    mixed: bool = False  # A is fp32

    @property
    def weights(self) -> int:
        """How many are read, at the most."""
        return min(self.experts, self.m) or self.batch

    @property
    def table_length(self) -> int:
        """A word for each expert, up to a power of two that fills a warp."""
        return self.experts and max(32, 1 << (self.experts - 1).bit_length())

    @property
    def rows(self) -> int:
        """That meet one weight. Routing is not known here, so an expert's is a guess with some room."""
        return min(self.m, -(-5 * self.m // (4 * self.weights))) if self.experts else self.m

    @property
    def chunk(self) -> int:
        return CHUNK[self.bits]

    @property
    def promotes(self) -> bool:
        """FP8's matrix units keep about 14 bits of a sum, so each chunk's is added to one in fp32."""
        return self.bits == 8 and (self.depth > 0 or not self.fast_accum)

    def tiles(self, block_m: int, block_n: int) -> int:
        return self.weights * -(-self.rows // block_m) * -(-self.n // block_n)


class Geometry(NamedTuple):
    """A 'thin' or 'broad' config as the ring sees it."""

    config: KernelConfig
    gemm: ScaledGemm

    @property
    def groups(self) -> int:
        return self.config.warps // 4 if self.config.kernel == "broad" else 0

    @property
    def swapped(self) -> bool:
        """Whether the slabs of 64 rows are the weights'. FP4 is unpacked into registers, which only slabs can be."""
        return self.gemm.bits == 4 or self.config.block_m < 16 * self.config.warps

    @property
    def box_rows(self) -> int:
        return 16 if not self.groups else 64 if self.swapped else self.config.block_n

    @property
    def boxes(self) -> int:
        return self.config.block_n // self.box_rows

    @property
    def chunks(self) -> int:
        return self.config.block_k // self.gemm.chunk

    @property
    def stage_bytes(self) -> int:
        """Those that TMA brings."""
        gemm, config = self.gemm, self.config
        scales = config.block_k // gemm.depth if gemm.bits == 4 and gemm.depth else 0
        tokens = config.block_m * self.chunks * 128 * (1 + gemm.mixed)
        return tokens + config.block_n * (config.block_k * gemm.bits // 8 + scales)

    @property
    def stored_width(self) -> int:
        """How much of a slab is staged for one store."""
        width = self.config.block_m if self.swapped else self.config.block_n
        return min(width, STAGED_BYTES // (64 * (4 if self.config.split_k > 1 else self.gemm.out_size)))

    @property
    def shared_bytes(self) -> int:
        config = self.config
        scales = 4 * self.chunks * (config.block_m + self.boxes) if self.gemm.depth == 128 else 0
        ending = self.groups * STAGED_BYTES or config.warps * 16 * config.block_m * 4
        return config.stages * (self.stage_bytes + scales + 16) + 4 * self.gemm.table_length + ending + 1024

    @property
    def sum_registers(self) -> int:
        config = self.config
        if not self.groups:
            tokens = config.block_m * self.gemm.chunk // 64 * (1 + self.gemm.mixed)
            return config.block_m * config.block_n // 32 + tokens
        partial = (config.block_m if self.swapped else config.block_n) // 2 * self.gemm.promotes
        return config.block_m * config.block_n // (32 * config.warps) + partial

    def resident(self, card: Card) -> int:
        """Programs that fit on one SM."""
        roomy = 2 * (self.shared_bytes + 1024) <= card.shared_bytes + 1024
        return 2 if roomy and self.sum_registers + 40 <= self.registers(2)[1] else 1

    def leaves_room(self, card: Card) -> bool:
        """Whether, under pdl, each of the next kernel's programs can start beside one of these."""
        config, gemm = self
        alone = not gemm.experts and config.split_k == 1 and gemm.tiles(config.block_m, config.block_n) <= card.sms
        return alone and self.resident(card) == 2

    def registers(self, resident: int) -> tuple[int, int]:
        """A thread's at launch, and a reader's once the feeding warps, which count as four, have given up theirs."""
        warps = self.config.warps
        at_launch = min(168, 2048 // resident // (warps + 4) & -8)
        return at_launch, min(232, (at_launch * (warps + 4) - 4 * FEEDER_REGISTERS) // warps & -8)


def broken_rule(config: KernelConfig, gemm: ScaledGemm, card: Card) -> str | None:
    """Why this config cannot run the product, or None if it can."""
    if config.kernel not in KERNELS:
        return f"with quantised or grouped weights, kernel must be one of {', '.join(KERNELS)}, not '{config.kernel}'"
    portable = config.kernel == "portable"
    if portable and gemm.shuffled:
        return "the 'portable' kernel reads weights as they are stored, so it needs preshuffle=false"
    if not portable and not gemm.streams:
        shuffled = ", and pre-shuffled weights" * (gemm.bits == 4)
        return f"the '{config.kernel}' kernel needs sm_90, dense rows of a multiple of {gemm.chunk} elements{shuffled}"
    if config.kernel == "vector" and (gemm.bits != 8 or gemm.experts or config.split_k != 1):
        return "with quantised weights, the 'vector' kernel takes only FP8, and neither groups nor split_k"
    for name, allowed in _choices(config, gemm).items():
        if getattr(config, name) not in allowed:
            return f"{name} must be one of {', '.join(map(str, allowed))} here, not {getattr(config, name)}"
    if config.kernel == "vector":
        return None
    if not 1 <= config.split_k <= (most := min(1 if gemm.experts else 64, -(-gemm.k // config.block_k))):
        return f"split_k must be from 1 to {most} here, not {config.split_k}"
    if config.stages < (least := 1 if portable else 2):
        return f"stages must be at least {least}, not {config.stages}"

    ring = Geometry(config, gemm)
    if portable:
        registers = 2 * config.block_m * config.block_n // (32 * config.warps)
        # FP4's operands are also kept as the matrix units read them, perhaps in 32 bits.
        block = (config.block_m + config.block_n) * config.block_k
        needed = block * (config.stages * (1 if gemm.bits == 8 else 2) + 2 * (gemm.bits == 4)) + 1024
    else:
        registers, needed = ring.sum_registers + 24, ring.shared_bytes
    if registers > ring.registers(1)[1]:
        return f"a {config.block_m}×{config.block_n} tile needs too many registers with {config.warps} warps"
    if needed > card.shared_bytes:
        return f"needs {needed} bytes of shared memory, and the card has {card.shared_bytes}"
    return None


def shortened(config: KernelConfig, gemm: ScaledGemm, card: Card, resident: int) -> KernelConfig | None:
    """With as many stages as leave room for so many programs on an SM."""
    for stages in range(config.stages, 2 if config.kernel == "thin" else 1, -1):  # 'thin' starves on two
        config = dataclasses.replace(config, stages=stages)
        if Geometry(config, gemm).resident(card) >= resident and not broken_rule(config, gemm, card):
            return config
    return None


def _choices(config: KernelConfig, gemm: ScaledGemm) -> dict[str, tuple[int, ...]]:
    """In an order where each depends only on those before it."""
    rules: dict[str, tuple[int, ...]]
    depths: tuple[int, ...]
    tokens = (8, 16, 32, 64, 128, 256)
    if config.kernel == "portable":
        depths = (128,) if gemm.bits == 8 else (32, 64, 128, 256, 512)
        rules = {"warps": (1, 2, 4, 8), "block_m": tokens[1:], "block_n": tokens[1:], "block_k": depths}
    elif config.kernel == "vector":
        depths = (256 * config.warps, 512 * config.warps, 1024 * config.warps)
        rules = {"warps": (1, 2, 4, 8), "block_m": (1,), "block_n": (1, 2, 4, 8), "block_k": depths}
    elif config.kernel == "thin":
        widths = tuple(range(16, 129, 16))
        rules = {"warps": (4, 8, 16), "block_m": tokens[:4], "block_n": widths, "block_k": (config.warps * gemm.chunk,)}
    else:
        slab = 16 * config.warps
        widths = (slab, 2 * slab) if Geometry(config, gemm).swapped else tokens[1:]
        depths = tuple(gemm.chunk << each for each in range(4))
        rules = {"warps": (4, 8), "block_m": tokens, "block_n": widths, "block_k": depths}
    return rules | {"slices": (1,)}
