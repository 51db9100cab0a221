import pytest

from gene_nas.errors import UserError
from gene_nas.executors.placement import Node, Placement, Slots

CPUS, GPUS = [Node(3, 0), Node(3, 0)], [Node(8, 2), Node(8, 1)]


@pytest.mark.parametrize(
    ("options", "nodes", "expected"),
    [
        ({}, CPUS, Slots(6, 1, 0)),
        ({"threads": 2}, CPUS, Slots(2, 2, 0)),
        ({}, GPUS, Slots(3, 0, 1)),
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
        ({"workers": 4}, GPUS, "room for 3"),
        ({"device": "cuda"}, CPUS, "no CUDA GPU"),
        ({"device": "tpu"}, CPUS, "unknown device"),
        ({"device": "cuda:1", "workers": 2}, GPUS, "CUDA_VISIBLE_DEVICES"),
    ],
)
def test_what_does_not_fit_is_refused(options, nodes, cause):
    with pytest.raises(UserError, match=cause):
        Placement(**options).slots(nodes, jobs=10)
