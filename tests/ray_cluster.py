"""Runs a Ray cluster on loopback, with two worker nodes, until its standard input closes.

It prints its address and the process ids of those nodes. `ENVIRONMENT` must be set.
"""

import sys

ENVIRONMENT = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "token",
    # Despite its name, this keeps every address on loopback on Linux too.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    # Ray looks names up as it starts. With this, glibc answers from /etc/hosts alone.
    "RES_OPTIONS": "attempts:0",
    # Otherwise a killed node is waited for for most of a minute.
    "RAY_health_check_initial_delay_ms": "0",
    "RAY_health_check_period_ms": "500",
}

if __name__ == "__main__":
    from ray._private.node import Node
    from ray.cluster_utils import Cluster

    # That server asks cloud metadata services about the machine, even with the dashboard off.
    Node.start_api_server = lambda *_, **__: None
    # Stated, so that nothing is detected.
    node = {"num_gpus": 0, "resources": {"TPU": 0}, "node_ip_address": "127.0.0.1"}
    head = {"num_cpus": 0, "include_dashboard": False, "no_monitor": True}
    cluster = Cluster(initialize_head=True, head_node_args={**node, **head})
    workers = [cluster.add_node(num_cpus=1, **node) for _ in range(2)]
    pids = [worker.all_processes["raylet"][0].process.pid for worker in workers]
    print(cluster.address, *pids, flush=True)
    sys.stdin.read()
    cluster.shutdown()
