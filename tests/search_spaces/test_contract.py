"""What the engine relies on, for every space."""

import pickle
from dataclasses import replace

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

from gene_nas.search.catalogue import metrics_for
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import Job
from search_spaces import BENCHMARKS, ArchitectureError, NetworkShape, NumberedSpace

SHAPE = NetworkShape(classes=7, resolution=16, channels=4, cells_per_stage=1)


SPACES = [kind() for kind in BENCHMARKS.values()]

pytestmark = pytest.mark.parametrize("space", SPACES, ids=lambda space: space.name)


def any_arch(space, data):
    return space.arch(data.draw(st.integers(0, len(space) - 1)))


def test_indices_and_strings_name_each_other(space):
    indices = [*range(0, len(space), 1 if len(space) < 50_000 else 53), len(space) - 1]
    assert [space.index(space.arch(index)) for index in indices] == indices


def test_what_names_nothing_is_refused(space):
    for call, argument in ((space.arch, -1), (space.arch, len(space)), (space.index, ""), (space.index, "8:x")):
        with pytest.raises(ArchitectureError):
            call(argument)


@pytest.mark.slow
@given(data=st.data())
def test_neighbours_are_other_members_and_lead_back(space, data):
    arch = any_arch(space, data)
    neighbours = space.neighbours(arch)
    assert len({space.index(each) for each in neighbours} - {space.index(arch)}) == len(neighbours) > 0
    assert all(arch in space.neighbours(each) for each in neighbours)


@settings(max_examples=4)
@given(data=st.data())
def test_a_network_follows_from_the_seed_and_has_the_stated_size(space, data):
    arch, images, outputs = any_arch(space, data), torch.randn(2, 3, 16, 16, dtype=torch.float64), []
    for source, shape in ((space, SHAPE), (pickle.loads(pickle.dumps(space)), replace(SHAPE, literal=True))):
        torch.manual_seed(1)
        model = source.build(arch, shape).double()
        with FlopCounterMode(display=False) as counter:
            outputs.append(model(images))
    torch.testing.assert_close(*outputs)
    assert outputs[0].shape == (2, SHAPE.classes)
    assert space.is_connected(arch) == (not torch.allclose(*outputs[0], rtol=0, atol=1e-12))
    size = space.size(arch, SHAPE)
    assert size.parameters == sum(each.numel() for each in model.parameters())
    assert size.macs - counter.get_total_flops() // 4 in (0, SHAPE.classes)  # torch leaves out the classifier's biases


def test_a_worker_scores_it(space, digits, device):
    recipe = preset_recipe("smoke", "digits").override(steps=2, channels=2, probe_size=4, batch_size=4)
    trial = Worker(NumberedSpace(space), ImageTask(digits), device.type, 1).run(
        Job(1, space.arch(1), recipe, 0, metrics_for(["gradient_norm", "synflow"]))
    )
    assert (trial.status, trial.reason) == ("ok", None)
    assert min(trial.u_sgd, *trial.measures.values()) > 0
