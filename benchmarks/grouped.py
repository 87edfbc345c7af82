"""Our grouped kernel on Mixtral's and DeepSeek-V3's experts at tp=8: against torch's, and in 8 and 4 bits against bf16.

python -m benchmarks.grouped
"""

import collections
import statistics

import torch

from benchmarks.common import model
from benchmarks.racing import standing
from sweep.backends.torch_matmul import TorchBackend
from sweep.backends.triton_matmul import TritonBackend
from sweep.formats import usual_activation
from sweep.measure.device import Gpu
from sweep.problem import Problem

BANDS = {"up to 64 tokens": (1, 8, 64), "4,096 tokens": (4096,)}


def main() -> None:
    gpu, ours = Gpu(), TritonBackend()
    for band, token_counts in BANDS.items():
        gains = collections.defaultdict(list)
        for name in ("mixtral8x7b", "deepseek_v3"):
            for p in (p for tokens in token_counts for p in model(name).expert_products(tokens, 8, grouped=True)):
                for routing in ("even", "skewed"):
                    sizes, routed = (p.batch, p.m, p.n, p.k, False, False), {"routing": routing, "top_k": p.kind.top_k}
                    problem = Problem("grouped_mm", "bf16", "bf16", "bf16", "nt", *sizes, **routed)
                    race = standing(gpu, problem, True, triton=ours, torch=TorchBackend())
                    times = dict(zip(race.backends, race.times_us, strict=True))
                    gains["bf16 over torch"].append(times["torch"] / times["triton"])
                    for dtype in ("fp8_block", "mxfp4"):
                        narrow = problem._replace(dtype=dtype, act_dtype=usual_activation(dtype), preshuffle=True)
                        gains[f"{dtype} over our bf16"].append(
                            times["triton"] / standing(gpu, narrow, True, it=ours).times_us[0]
                        )
        for title, each in gains.items():
            spread = f"{min(each):.2f}× to {max(each):.2f}×"
            print(f"{gpu.name}: {band}: {title}: {statistics.geometric_mean(each):.3f}× ({spread})", flush=True)


if __name__ == "__main__":
    with torch.no_grad():
        main()
