"""fp32 activations for matrix units that take only narrower types."""

import triton
import triton.language as tl


@triton.jit
def _cut(x: tl.tensor, BITS: tl.constexpr) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) & -(1 << BITS)).to(tl.float32, bitcast=True)


@triton.jit
def _rest(x: tl.tensor, high: tl.tensor) -> tl.tensor:
    return tl.where(x == high, 0.0, x - high)  # an infinity leaves no NaN behind


@triton.jit
def _top_half(x: tl.tensor) -> tl.tensor:
    return (x.to(tl.int32, bitcast=True) >> 16).to(tl.int16).to(tl.bfloat16, bitcast=True)


@triton.jit
def in_pieces(weights: tl.tensor, tokens: tl.tensor) -> tl.tuple:
    """The weights, and pieces of the tokens in the same type, whose products add up to the whole."""
    if weights.dtype == tokens.dtype:
        pieces: tl.tuple = (tokens,)
    elif weights.dtype == tl.bfloat16:
        # Three bf16 pieces hold an fp32 activation exactly.
        rest = _rest(tokens, _cut(tokens, 16))
        pieces = _top_half(tokens), _top_half(rest), _top_half(rest - _cut(rest, 16))
    else:
        # fp16 lacks the range for that. tf32 holds the weight exactly, and two pieces hold 22 of the 24 bits.
        weights, high = weights.to(tl.float32), _cut(tokens, 13)
        pieces = _rest(tokens, high), high
    return weights, pieces
