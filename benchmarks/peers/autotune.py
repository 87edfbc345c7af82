"""The usual way to tune: `triton.autotune`, which times each config with `do_bench`, around our `few` kernel.

Reads shapes and configs as JSON, and prints for each shape the time that it found for each config.
"""

import json
import sys

import torch
import triton

from sweep.kernels.few_tokens import few_tokens
from sweep.kernels.tiles import inverses_of

DERIVED = {
    "tiles_m": lambda given: triton.cdiv(given["m"], given["BLOCK_M"]),
    "tiles_n": lambda given: triton.cdiv(given["n"], given["BLOCK_N"]),
    "inverses": lambda given: inverses_of(given["tiles_m"], given["tiles_n"], 1, 1),
    "steps": lambda given: triton.cdiv(given["k"], given["BLOCK_K"]),
    "ONE_ROW": lambda given: given["m"] <= given["BLOCK_M"],
    "WHOLE_K": lambda given: given["k"] % given["BLOCK_K"] == 0,
}
FIXED = {"split": 1, "SLICES": 1, "M_MULTIPLE": 1, "PRECISION": "ieee", "PDL": False}


def main(shapes: list[list[int]], configs: list[dict]) -> None:
    offered = [
        triton.Config({f"BLOCK_{x.upper()}": each[f"block_{x}"] for x in "mnk"}, each["warps"], each["stages"])
        for each in configs
    ]
    kernel = triton.autotune(offered, key=["m", "n", "k"])(triton.heuristics(DERIVED)(few_tokens))
    times = []
    for m, n, k in shapes:
        a, weight, c = (torch.randn(size, device="cuda", dtype=torch.bfloat16) for size in ((m, k), (n, k), (m, n)))
        launch = kernel[lambda given: (given["tiles_m"] * given["tiles_n"],)]
        launch(a, weight, None, c, m, n, k, (0, k, 1), (0, 1, k), (0, n, 1), **FIXED)
        times.append([kernel.configs_timings[config][0] for config in offered])
    print(json.dumps(times))


if __name__ == "__main__":
    main(*json.loads(sys.argv[1]))
