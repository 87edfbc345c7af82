"""How many kernels may be compiled at once."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import torch


def compile_threads(bytes_each: int) -> ThreadPoolExecutor:
    """One for each of this worker's cores, as far as the memory goes."""
    return ThreadPoolExecutor(max(1, min(torch.get_num_threads(), psutil.virtual_memory().available // bytes_each)))
