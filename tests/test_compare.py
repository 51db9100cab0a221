"""The comparison with an earlier revision judges fairly, and times the network that it names."""

import math

import pytest

from benchmarks.compare import difference, in_turns, unpacked
from benchmarks.workloads import DEPTHWISE_ARCH, depthwise_network
from gene_nas.errors import UserError
from search_spaces import NetworkShape
from search_spaces.nas_bench_macro import NasBenchMacro


def test_the_largest_difference_counts_and_a_nan_never_agrees():
    assert difference((1.0, [0.0, 4.0, 1.0]), (9.0, [0.0, 3.0, 1.1])) == 0.25
    assert difference((1.0, [1.0, math.nan]), (1.0, [1.0, math.nan])) == math.inf


def test_contestants_alternate_and_a_slow_one_leaves_early():
    order = []
    turns = {name: lambda name=name: order.append(name) or (float(name), []) for name in ("1", "6")}
    assert in_turns(turns, rounds=3, seconds=5) == {"1": (1.0, []), "6": (6.0, [])}
    assert order == ["1", "6", "1", "1"]


def test_the_depthwise_network_has_the_benchmark_s_size():
    parameters = sum(each.numel() for each in depthwise_network(10).parameters())
    assert parameters == NasBenchMacro().size(DEPTHWISE_ARCH, NetworkShape()).parameters


def test_an_unknown_revision_is_named():
    with pytest.raises(UserError, match="no-such-revision"), unpacked("no-such-revision"):
        pass
