"""A backend of your own: sweep mnk=64x1024x1024 backend=[torch,examples/chunked.py:Chunked]"""

import torch

from sweep.backends import Backend, Unsupported


class Chunked(Backend):
    """Computes C a few columns at a time."""

    packs = True  # prepare copies B

    def check(self, problem, device):
        super().check(problem, device)  # refuses bias and pdl, which this class does not claim
        if problem.out_dtype != problem.dtype:
            raise Unsupported("writes the type that it reads")

    def configs(self, problem, operands):
        return [{"columns": columns} for columns in (512, 256, 1024)]  # the default first

    def prepare(self, problem, config, operands):
        parts = [part.contiguous() for part in operands.b.split(config["columns"], dim=-1)]  # not timed
        return lambda a, out: torch.cat([a @ part for part in parts], dim=-1, out=out)
