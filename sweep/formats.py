"""Number formats, as plain records so that the driver can use them without torch."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True)
class Format:
    storage: str  # the format whose bits hold it, and the usual one for C
    torch_name: str
    size: int  # bytes
    precision: int  # significant bits, the implicit one included
    tensor_core: bool  # may be summed by matrix units, which truncate where IEEE rounds


FORMATS = {
    "bf16": Format("bf16", "bfloat16", 2, 8, tensor_core=True),
    "fp16": Format("fp16", "float16", 2, 11, tensor_core=True),
    "fp32": Format("fp32", "float32", 4, 24, tensor_core=False),
    "tf32": Format("fp32", "float32", 4, 11, tensor_core=True),
}
OUTPUT_FORMATS = [name for name, form in FORMATS.items() if form.storage == name]


def torch_dtype(name: str) -> "torch.dtype":
    import torch

    return getattr(torch, FORMATS[name].torch_name)
