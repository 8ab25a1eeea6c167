"""Run conversions on a Ray cluster of two nodes on loopback, and write what happened as JSON.

Run it with `build_environment`, in a network namespace that has only loopback.
"""

import json
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from support.processes import start_process
from support.stored_files import FIXTURES

MODEL = FIXTURES / "onnx/version-2.onnx"
OPTIONS = {"crf": 0}


def build_environment(home):
    """Return the variables with which Ray reports no usage, and contacts no address but loopback."""
    # Without this file, Ray's head node asks the clouds' metadata services where it runs, even with reporting off.
    (home / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    return os.environ | {
        "HOME": str(home),
        "XDG_CACHE_HOME": str(home),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # The head node otherwise reports that reporting is off.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # A node's address is then loopback, and is not found by a probe.
    }


def run_interrupted_video(directory, address):
    """Stop a video after its first segment and resume it, then count each worker's loads of the model."""
    import ray

    import unshade
    from unshade.runtime.files.cluster import worker

    def stop_run(progress):
        raise InterruptedError

    ray.init(address)
    paths = (directory / "in" / "long.mp4", directory / "resumed" / "long.mp4")
    with suppress(InterruptedError):
        unshade.remove_file(*paths, model=MODEL, cluster=address, on_progress=stop_run, **OPTIONS)
    report = unshade.remove_file(*paths, model=MODEL, cluster=address, **OPTIONS)
    get_cache_info = ray.remote(num_cpus=1)(lambda: worker._load_remover.cache_info()[:2])
    cache_counts = ray.get([get_cache_info.remote() for _ in range(4)])
    ray.shutdown()
    return {"report": report, "cache_counts": cache_counts}


def kill_encoding_worker(node):
    """Kill a worker of `node` that has a segment open, which could otherwise finish while its node is being killed."""
    import psutil  # Importing Ray makes it available.

    for worker in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
        with suppress(psutil.Error):
            if any(".resume/" in file.path for file in worker.open_files()):
                worker.kill()
                return True
    return False


def run_with_lost_node(directory, cluster, node):
    """Convert a directory with the command, and kill `node` while it is encoding a segment."""
    command = [sys.executable, "-m", "unshade", "remove", "in", "out", "--cluster", cluster.address]
    command += ["--model", MODEL, "--crf", OPTIONS["crf"], "--report", "report.json"]
    with start_process(*command, cwd=directory, stderr=subprocess.PIPE) as process:
        while process.poll() is None and not kill_encoding_worker(node):
            time.sleep(0.01)
        cluster.remove_node(node, allow_graceful=False)
        stderr = process.communicate()[1]
    return {"exit_code": process.returncode, "stderr": stderr}


def main():
    from ray.cluster_utils import Cluster

    directory = Path(sys.argv[1])
    resources = {"num_cpus": 1, "num_gpus": 0, "object_store_memory": 80 * 2**20, "node_ip_address": "127.0.0.1"}
    cluster = Cluster(initialize_head=True, head_node_args=resources | {"include_dashboard": False})
    try:
        node = cluster.add_node(**resources)
        observations = {"resumed": run_interrupted_video(directory, cluster.address)}
        observations["lost_node"] = run_with_lost_node(directory, cluster, node)
    finally:
        cluster.shutdown()
    (directory / "observations.json").write_text(json.dumps(observations))


if __name__ == "__main__":
    main()
