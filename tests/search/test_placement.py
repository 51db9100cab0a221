import pytest

from gene_nas.errors import UserError
from gene_nas.executors.placement import Placement, Slots
from gene_nas.executors.protocol import Node

GIB = 2**30
CPUS, GPUS = [Node(3, 0), Node(3, 0)], [Node(8, 2), Node(8, 1)]


@pytest.mark.parametrize(
    ("options", "nodes", "expected"),
    [
        ({}, CPUS, Slots(6, 1, 0)),
        ({"threads": 2}, CPUS, Slots(2, 2, 0)),
        ({}, GPUS, Slots(10, 0, 0.25)),
        ({}, [Node(32, 1, 8 * GIB)], Slots(2, 0, 0.5)),
        ({}, [Node(32, 1, 2 * GIB)], Slots(1, 0, 1)),
        ({}, [Node(32, 1, 24 * GIB)], Slots(5, 0, 0.2)),
        ({"threads": 2, "device": "cuda:1"}, [Node(8, 1, 80 * GIB)], Slots(4, 0, 0.25)),
        ({"workers": 3}, GPUS, Slots(3, 0, 1)),
        ({"device": "cpu:0"}, GPUS, Slots(10, 1, 0)),
        ({"workers_per_gpu": 3}, GPUS, Slots(9, 0, 0.3333)),
        ({"device": "cpu"}, GPUS, Slots(10, 1, 0)),
    ],
)
def test_by_default_everything_is_used_up_to_the_jobs(options, nodes, expected):
    assert Placement(**options).slots(nodes, jobs=10) == expected


@pytest.mark.parametrize(
    ("options", "nodes", "cause"),
    [
        ({"workers": 7}, CPUS, "room for 6"),
        ({"threads": 4}, CPUS, "room for 0"),
        ({"workers": 4, "workers_per_gpu": 1}, GPUS, "room for 3"),
        ({"device": "cuda"}, CPUS, "no CUDA GPU"),
        ({"device": "tpu"}, CPUS, "unknown device"),
        ({"device": "cuda:1", "ray_address": "auto"}, GPUS, "this machine alone"),
        ({"device": "mps", "ray_address": "auto"}, GPUS, "this machine alone"),
    ],
)
def test_what_does_not_fit_is_refused(options, nodes, cause):
    with pytest.raises(UserError, match=cause):
        Placement(**options).slots(nodes, jobs=10)
