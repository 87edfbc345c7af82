"""Ray: the cluster, the scheduler, and the workers that own the GPUs."""
