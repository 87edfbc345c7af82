"""Prints the GPU that each worker is given, with a worker that needs no real one: `python seats.py ADDRESS LIMIT`."""

import os
import sys

from sweep.job import Job, Method
from sweep.tasks.cluster import connect


class Idle:
    def __init__(self, job, sharing):
        pass

    def gpu(self):
        return os.environ["CUDA_VISIBLE_DEVICES"]


with connect(sys.argv[1], None):
    import ray

    from sweep.tasks.fleet import Fleet

    seats = Fleet(Job("cuda", (), Method(), 1, 1, 1), int(sys.argv[2]) or None, Idle).grow()
    print(*sorted(ray.get([seat.actor.gpu.remote() for seat in seats])))
