import numpy as np
import pytest

from benchmarks.traces import Trace
from gene_nas.metrics.gene.schedules import Adaptive, Geometric


def trace(speeds):
    return Trace([0.1] * (len(speeds) - 1), [(speed, speed) for speed in speeds])


def error(recorded, schedule):
    return recorded.replay(schedule)[0] / recorded.replay(Geometric(1))[0] - 1


@pytest.mark.parametrize("schedule", [Geometric(1.3), Adaptive(0.03)])
def test_an_early_spike_is_not_overstated(schedule):
    recorded = trace(3 + 1e5 * 0.2 ** np.arange(400))
    assert abs(error(recorded, schedule)) < 0.01
    assert recorded.replay(schedule)[1] < 30


@pytest.mark.parametrize("tolerance", [0.01, 0.03])
def test_the_adaptive_error_is_of_the_size_of_the_tolerance(tolerance):
    random = np.random.default_rng(0)
    errors = [error(trace(random.lognormal(1, 0.1, 200)), Adaptive(tolerance)) for _ in range(30)]
    assert tolerance / 2 < np.sqrt(np.mean(np.square(errors))) < tolerance * 1.6


@pytest.mark.parametrize("speed", [0.0, 2.0])
def test_a_constant_path_is_exact_from_few_adaptive_probes(speed):
    length, probes = trace([speed] * 1001).replay(Adaptive(0.01))
    assert length == pytest.approx(0.1 * 999 * speed)
    assert probes < 25
