"""One adapter per library, behind one protocol. Importing this package does not import torch."""

from sweep.backends.protocol import Backend, Call, Config, Operands, Unsupported

__all__ = ["Backend", "Call", "Config", "Operands", "Unsupported"]
