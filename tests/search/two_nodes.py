"""Run as a program: a cluster of two nodes on this machine, with two logical GPUs each, and searches that join it."""

import sys
from functools import partial
from pathlib import Path

import psutil

from gene_nas.api.search import run_search
from gene_nas.errors import UserError
from gene_nas.executors.ray_cluster import private_environment
from gene_nas.search.engine import search
from gene_nas.search.samplers import random_pool
from gene_nas.spec import Resources
from gene_nas.tasks.images.datasets import load_dataset
from tests.api.own import QUICK, write_models
from tests.search.fakes import SPACE, problem, settings
from tests.search.faults import Faulty


def main(out):
    from ray.cluster_utils import Cluster

    data, cluster = load_dataset("digits"), Cluster()
    try:
        nodes = [
            cluster.add_node(num_cpus=1, num_gpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
            for _ in range(2)
        ]
        joined = partial(Resources, ray_address=cluster.address)
        run_search(write_models(out), **QUICK, device="cpu", workers=1, ray_address=cluster.address, out=out / "own")
        faults = dict(zip(random_pool(len(SPACE), 3, 0), ["kill once", "kill", "hang once"], strict=True))
        faulty = partial(Faulty, out / "faults.log", faults, 0.1)
        search(problem(data), settings(), joined(device="cpu", timeout=0.05), out / "faults", make_runner=faulty)
        try:
            search(problem(data), settings(), joined(workers=5, workers_per_gpu=1), out / "refused")
        except UserError as error:
            (out / "refusal").write_text(str(error))

        def losing_a_node(trials, _):
            for number, trial in enumerate(trials):
                yield trial
                if number == 11:
                    raylet = psutil.Process(nodes[1].all_processes["raylet"][0].process.pid)
                    for process in (*raylet.children(recursive=True), raylet):
                        process.kill()

        slow = partial(Faulty, out / "gpus.log", {}, 0.2)
        search(problem(data), settings(24), joined(), out / "gpus", losing_a_node, slow)
    finally:
        cluster.shutdown()


if __name__ == "__main__":
    with private_environment():
        main(Path(sys.argv[1]))
