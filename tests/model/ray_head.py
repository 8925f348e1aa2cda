"""A Ray cluster of one node that stays on loopback. It runs until its standard input closes.

`ray start` will not do. Even with the dashboard and the usage statistics off, it starts the
dashboard's process, which asks the clouds' metadata addresses where it is running.
"""

import os
import sys

# Without the first, Ray finds its own address by a route to a public DNS server, and listens there.
ENVIRONMENT = {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_USAGE_STATS_ENABLED": "0"}


def main(folder):
    os.environ.update(ENVIRONMENT)
    from ray._private import ray_constants
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    class Head(Node):
        def start_api_server(self, **_):
            pass

    assert not ray_constants.ENABLE_RAY_CLUSTER and hasattr(Node, "start_api_server")
    parameters = RayParams(
        node_ip_address="127.0.0.1",
        num_cpus=2,
        num_gpus=0,
        resources={"TPU": 0},  # Ray asks a metadata address about any that it finds.
        object_store_memory=100 * 2**20,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        temp_dir=folder,
    )
    head = Head(parameters, head=True)
    print(head.gcs_address, flush=True)
    sys.stdin.read()
    head.kill_all_processes(check_alive=False, wait=True)


if __name__ == "__main__":
    main(sys.argv[1])
