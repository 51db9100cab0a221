import pytest

from gene_nas.errors import UserError
from gene_nas.executors.placement import Allocation, allocate
from gene_nas.executors.protocol import Node
from gene_nas.spec import Resources

GIB = 2**30
CPUS, GPUS = [Node(3, 0), Node(3, 0)], [Node(8, 2), Node(8, 1)]


@pytest.mark.parametrize(
    ("options", "nodes", "expected"),
    [
        ({}, CPUS, Allocation(6, 1, 0)),
        ({"threads": 2}, CPUS, Allocation(2, 2, 0)),
        ({}, GPUS, Allocation(10, 0, 0.25)),
        ({}, [Node(32, 1, 8 * GIB)], Allocation(2, 0, 0.5)),
        ({}, [Node(32, 1, 2 * GIB)], Allocation(1, 0, 1)),
        ({}, [Node(32, 1, 24 * GIB)], Allocation(5, 0, 0.2)),
        ({"threads": 2, "device": "cuda:1"}, [Node(8, 1, 80 * GIB)], Allocation(4, 0, 0.25)),
        ({"workers": 3}, GPUS, Allocation(3, 0, 1)),
        ({"device": "cpu:0"}, GPUS, Allocation(10, 1, 0)),
        ({"workers_per_gpu": 3}, GPUS, Allocation(9, 0, 0.3333)),
        ({"device": "cpu"}, GPUS, Allocation(10, 1, 0)),
    ],
)
def test_by_default_everything_is_used_up_to_the_jobs(options, nodes, expected):
    assert allocate(Resources(**options), nodes, jobs=10) == expected


@pytest.mark.parametrize(
    ("options", "nodes", "cause"),
    [
        ({"workers": 7}, CPUS, "room for 6"),
        ({"threads": 4}, CPUS, "room for 0"),
        ({"workers": 4, "workers_per_gpu": 1}, GPUS, "room for 3"),
        ({"device": "cuda"}, CPUS, "no CUDA GPU"),
        ({"device": "tpu"}, CPUS, "unknown device"),
    ],
)
def test_what_does_not_fit_is_refused(options, nodes, cause):
    with pytest.raises(UserError, match=cause):
        allocate(Resources(**options), nodes, jobs=10)


def test_a_card_has_room_for_each_worker_s_copy_of_the_data():
    card = [Node(32, 1, 24 * GIB)]
    assert [allocate(Resources(), card, 10, gibs * GIB).workers for gibs in (0, 3, 30)] == [5, 3, 1]
