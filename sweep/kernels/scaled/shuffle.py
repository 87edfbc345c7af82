"""Weights laid out ahead of time for Hopper's kernels, the way back, and the unpacking on the card.

K is cut into chunks that take 128 bytes of a token's row: 128 elements in FP8, and 64 for FP4 weights.

FP8 is stored chunk by chunk, [K/128, rows, 128], so that a tile's rows are neighbours.

FP4 is stored as the matrix units' registers hold it, [rows/16, K/64, 128] words. A chunk of 16 rows is four words for
each of a warp's 32 lanes. A word is four pairs of neighbours along K, with one of each pair in either half. In a half,
each element's bits (s, e, e, m) lie so that little work takes them to a bf16's sign and to the bits around its point:

    bit      15 14 13 12 11 10  9  8  7  6  5  4  3  2  1  0
    element   0  3  3  1  3  3  2  0  0  0  1  1  1  2  2  2
    bf16      s                    e  e  m

That bf16 is the element × 2^-126. One multiplication undoes this and applies the block's scale, if the scale is at most
2. So each row's scales are stored over a factor that comes back at the end, and as the bits that the bf16 will need.
"""

import dataclasses
import functools
import math

import torch
from torch import Tensor
from torch.nn.functional import pad
from triton.experimental import gluon
from triton.experimental.gluon import language as gl

from sweep.formats import FORMATS
from sweep.formats.codec import Quantized

CHUNK = {16: 64, 8: 128, 4: 64}  # elements, by the weights' bits
PLACES = ((6, 7, 8, 15), (3, 4, 5, 12), (0, 1, 2, 9), (13, 14, 10, 11))  # of each element's bits, lowest first
# A stored scale is (byte << shift) + base as a bf16, by the depth of its blocks. With none, it is 2^126.
SCALE_BITS = {32: (7, 0), 16: (4, 0x7000), 0: (0, 0x7E80)}
NVFP4_FACTOR = 256  # brings 448 under 2


@dataclasses.dataclass(frozen=True, eq=False)
class Shuffled:
    """What `preshuffle` makes of a weight. Only `scaled_matmul` can read it."""

    format: str
    shape: tuple[int, ...]
    data: Tensor
    scale: Tensor | None
    tensor_scale: Tensor | None  # for mxfp4 there is one for each of the N columns

    def restore(self) -> Quantized:
        """The same bits as before, except that an nvfp4 block whose scale is zero has become all zeros."""
        *batch, k, n = self.shape
        if FORMATS[self.format].bits == 8:
            data = self.data.transpose(0, 1).reshape(*batch, n, k)
            return Quantized(self.format, self.shape, data.mT, self.scale, self.tensor_scale, weight=True)
        pairs = [_gather_bits(self.data, places) | _gather_bits(self.data >> 16, places) << 4 for places in PLACES]
        data = torch.stack(pairs, -1).byte().view(-1, k // 64, 8, 4, 2, 2, 4).permute(0, 4, 2, 1, 5, 6, 3)
        data, scale, tensor_scale = data.reshape(*batch, -1, k // 2)[..., :n, :].mT, None, None
        if self.scale is not None and self.tensor_scale is not None:
            stored = self.scale.view(torch.uint8).unflatten(-1, (8, 2, -1)).permute(0, 3, 2, 1, 4)
            stored = stored.reshape(*batch, -1, k // FORMATS[self.format].depth)[..., :n, :].mT
            if self.format == "mxfp4":
                largest = self.tensor_scale.double().log2().round().int() + 128
                scale = (stored + largest - 254).byte().view(torch.float8_e8m0fnu)
            else:
                lifted = ((stored.short() << 4) + SCALE_BITS[16][1]).view(torch.bfloat16).float()
                scale = (lifted * (NVFP4_FACTOR / 2**126)).to(torch.float8_e4m3fn)
                tensor_scale = self.tensor_scale / NVFP4_FACTOR
        return Quantized(self.format, self.shape, data, scale, tensor_scale, weight=True)


def preshuffle(b: Quantized) -> Shuffled:
    """Do this once for each weight. The result serves every number of tokens."""
    k, chunk = b.shape[-2], CHUNK[b.form.bits]
    if not b.weight or k % chunk:
        raise ValueError(f"only a weight whose K is a multiple of {chunk} can be pre-shuffled")
    if b.form.bits == 8:
        data = b.data.mT.reshape(-1, k // chunk, chunk).transpose(0, 1).contiguous()
        return Shuffled(b.format, b.shape, data, b.scale, b.tensor_scale)

    data, scale, factor = b.data.mT, None, None
    if b.scale is not None:
        if b.tensor_scale is None:
            exponents = b.scale.view(torch.uint8)
            largest = exponents.amax(-2, keepdim=True).clamp_(max=254)
            stored, factor = exponents + (254 - largest), largest.view(torch.float8_e8m0fnu).float() / 2
        else:
            sizes, factor = b.scale.float(), b.tensor_scale * NVFP4_FACTOR
            lifted = (sizes * (2**126 / NVFP4_FACTOR)).bfloat16().view(torch.int16)
            stored = ((lifted - SCALE_BITS[16][1]) >> 4).clamp_(min=0).byte()
            data = (data.unflatten(-1, (-1, 8)) * (sizes.mT != 0)[..., None]).flatten(-2)  # the bits cannot say zero
        scale = _by_lane(stored.mT, k).flatten(2).view(torch.int32)
    # Of each 32 elements, lane t of a quad takes pairs t, t + 4, t + 8 and t + 12.
    pairs = _by_lane(data, k).unflatten(-1, (2, 4, 4)).permute(5, 0, 1, 2, 6, 3, 4)
    words = functools.reduce(Tensor.bitwise_or_, map(_scattered, pairs, PLACES))
    return Shuffled(b.format, b.shape, words.flatten(2).contiguous(), scale, factor)


def empty_shuffled(b: Quantized) -> Shuffled:
    """The types and strides that `preshuffle` gives, for compiling ahead."""
    (*batch, k, n), form, entries = b.shape, b.form, math.prod(b.shape[:-2])
    if form.bits == 8:
        return Shuffled(b.format, b.shape, b.data.new_empty(k // 128, entries * n, 128), b.scale, b.tensor_scale)

    def words(count: int) -> Tensor:
        return b.data.new_empty(entries * -(-n // 16), k // 64, count, dtype=torch.int32)

    factor = b.data.new_empty(*batch, 1, n, dtype=torch.float32) if b.format == "mxfp4" else b.tensor_scale
    return Shuffled(b.format, b.shape, words(128), words(256 // form.depth) if form.depth else None, factor)


def _by_lane(rows: Tensor, k: int) -> Tensor:
    """Bytes of [N, K] → [tile of 16 rows, chunk, quad of lanes, upper or lower 8 rows, bytes along K]."""
    whole = pad(rows, (0, 0, 0, -rows.shape[-2] % 16))
    return whole.reshape(-1, 2, 8, k // 64, rows.shape[-1] * 64 // k).permute(0, 3, 2, 1, 4).contiguous()


def _scattered(pairs: Tensor, places: tuple[int, ...]) -> Tensor:
    return _pair_words(places, pairs.device)[pairs.int()]


@functools.cache
def _pair_words(places: tuple[int, ...], device: torch.device) -> Tensor:
    halves = [sum((code >> bit & 1) << place for bit, place in enumerate(places)) for code in range(16)]
    return torch.tensor([high << 16 | low for high in halves for low in halves], device=device).int()


def _gather_bits(words: Tensor, places: tuple[int, ...]) -> Tensor:
    return functools.reduce(torch.bitwise_or, ((words >> place & 1) << bit for bit, place in enumerate(places)))


@gluon.constexpr_function
def _scale_bits(depth: int, which: int) -> int:
    return SCALE_BITS[depth][which]


@gluon.constexpr_function
def _twice(dtype: gl.dtype) -> list[gl.dtype]:
    return [dtype, dtype]


@gluon.constexpr_function
def _by_quad(warps: int, count: int) -> gl.DistributedLinearLayout:
    """For [warps, 8 × count], where four lanes hold the same `count` words."""
    lanes = [[0, each * count] for each in (0, 0, 1, 2, 4)]
    by_warp = [[1 << bit, 0] for bit in range(warps.bit_length() - 1)]
    return gl.DistributedLinearLayout([[0, 1]] * (count - 1), lanes, by_warp, [], [warps, 8 * count])


@gluon.jit
def _pair(word: gl.tensor, WHICH: gl.constexpr, scales: gl.tensor, DTYPE: gl.constexpr) -> gl.tensor:
    if WHICH < 3:
        word <<= 3 * WHICH
    else:  # three shifted copies that do not collide
        word = (word >> 10 & 0x001B001B) * (1 << 3 | 1 << 8 | 1 << 14)
    word &= 0x81C081C0
    if gl.float16 == DTYPE:  # its point is three bits higher
        word = word * 9 & 0x8E008E00
    MULTIPLY: gl.constexpr = "mul.f16x2" if gl.float16 == DTYPE else "mul.bf16x2"
    DTYPES: gl.constexpr = _twice(DTYPE)
    code: gl.constexpr = "{.reg .b32 t; " + MULTIPLY + " t, $2, $3; mov.b32 {$0, $1}, t;}"
    low, high = gl.inline_asm_elementwise(code, "=h,=h,r,r", [word, scales], DTYPES, True, 1)
    return gl.join(low, high)


@gluon.jit
def _scale(words: gl.tuple, BYTE: gl.constexpr, DEPTH: gl.constexpr, DTYPE: gl.constexpr) -> gl.tensor:
    """In both halves of a word."""
    SHIFT: gl.constexpr = _scale_bits(DEPTH, 0)
    BASE: gl.constexpr = _scale_bits(DEPTH, 1)
    byte = words[BYTE // 4] >> BYTE % 4 * 8 & (0xFF if DEPTH else 0)
    if gl.float16 == DTYPE:  # the same, less the 224 binades that it lacks
        return gl.maximum((byte << SHIFT) + BASE, 0x7000) * 0x80008 - (0x7000 * 0x80008 & 0xFFFFFFFF)
    return byte * (0x10001 << SHIFT) + BASE * 0x10001


@gluon.jit
def _joined(parts: gl.tuple) -> gl.tensor:
    """The lowest bit of the index is the first new axis."""
    HALF: gl.constexpr = len(parts) // 2
    return gl.join(_joined(parts[:HALF]), _joined(parts[HALF:])) if HALF else parts[0]


@gluon.jit
def unpack(data: gl.tensor, scale: gl.tensor, DEPTH: gl.constexpr, DTYPE: gl.constexpr) -> gl.tensor:
    """From shared memory: one chunk of 16 rows for each warp, [warps, 16, 64], as a left operand's registers."""
    WARPS: gl.constexpr = data.shape[0]
    LANES: gl.constexpr = gl.BlockedLayout([1, 1, 1], [1, 8, 4], [WARPS, 1, 1], [2, 1, 0])
    loaded = data.load(gl.BlockedLayout([1, 4], [1, 32], [WARPS, 1], [1, 0])).to(gl.uint32, bitcast=True)
    first, second = loaded.reshape(WARPS, 8, 4, 2, 2).split()
    upper_first, lower_first = first.split()
    upper_second, lower_second = second.split()
    words = upper_first, upper_second, lower_first, lower_second

    bytes: gl.tuple = (gl.zeros([WARPS, 8, 4], gl.uint32, LANES),)
    if DEPTH:
        COUNT: gl.constexpr = 32 // DEPTH
        QUADS: gl.constexpr = gl.BlockedLayout([1, 1, 1, COUNT], [1, 8, 4, 1], [WARPS, 1, 1, 1], [3, 2, 1, 0])
        shared = scale.load(_by_quad(WARPS, COUNT)).to(gl.uint32, bitcast=True).reshape(WARPS, 8, COUNT)
        shared = gl.convert_layout(shared, gl.SliceLayout(2, QUADS), True)
        own = shared.expand_dims(2).broadcast_to(WARPS, 8, 4, COUNT)
        bytes = own.split() if COUNT == 2 else (own.reshape(WARPS, 8, 4),)

    pairs: gl.tuple = ()
    for each in gl.static_range(16):
        scales = gl.convert_layout(_scale(bytes, each * 8 // DEPTH if DEPTH else 0, DEPTH, DTYPE), LANES, True)
        pairs += (_pair(gl.convert_layout(words[each // 4], LANES, True), each % 4, scales, DTYPE),)
    # From [warp, quad, lane, neighbour, pair (2 bits), 32 of K, 8 rows].
    return _joined(pairs).permute(0, 7, 1, 6, 5, 4, 2, 3).reshape(WARPS, 16, 64)
