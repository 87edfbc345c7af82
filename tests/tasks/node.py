"""One Ray node, until its input closes: `python node.py IP [HEAD:PORT] [--gpus N]`. Prints the cluster's address."""

import argparse
import sys

from ray._private.node import Node
from ray._private.parameter import RayParams

from sweep.tasks.cluster import OBJECT_STORE_BYTES, without_head_services

parser = argparse.ArgumentParser()
parser.add_argument("ip")
parser.add_argument("head", nargs="?")
parser.add_argument("--cpus", type=int, default=1)
parser.add_argument("--gpus", type=int, default=0)
parser.add_argument("--temp")
options = parser.parse_args()

quick_to_notice_a_death = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 500}
head_only = {"temp_dir": options.temp, "_system_config": {"enable_metrics_collection": False} | quick_to_notice_a_death}
parameters = RayParams(
    node_ip_address=options.ip,
    gcs_address=options.head,
    num_cpus=options.cpus,
    num_gpus=options.gpus,
    object_store_memory=OBJECT_STORE_BYTES,
    include_dashboard=False,
    **{} if options.head else head_only,
)
with without_head_services():
    node = Node(parameters, head=not options.head)
print(node.gcs_address, flush=True)
sys.stdin.read()
