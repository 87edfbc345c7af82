"""How many kernels may be compiled at once."""

from concurrent.futures import ThreadPoolExecutor

import psutil
import torch


def most_jobs(cores: int, bytes_each: int) -> int:
    return max(1, min(cores, psutil.virtual_memory().available // bytes_each))


def compile_threads(bytes_each: int) -> ThreadPoolExecutor:
    """One for each of this worker's cores, as far as the memory goes."""
    return ThreadPoolExecutor(most_jobs(torch.get_num_threads(), bytes_each))
