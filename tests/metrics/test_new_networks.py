"""The shortcuts to a new network give what the plain ways give."""

import copy
import gc
import random

import numpy as np
import pytest
import torch
from torch import nn

from gene_nas.metrics.new_networks import collector_paused, moved
from gene_nas.search.catalogue import metrics_for
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.datasets import load_dataset
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import Job
from search_spaces import ChoiceSpace, NasBench201, NumberedSpace

RECIPE = preset_recipe("smoke", "digits")


def test_a_moved_model_keeps_its_layouts_and_types():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.BatchNorm2d(4), nn.Linear(2000, 600))
    model.to(memory_format=torch.channels_last)[1].bias.requires_grad_(False)
    expected = copy.deepcopy(model).to("meta").state_dict(keep_vars=True)
    for name, tensor in moved(model, torch.device("meta")).state_dict(keep_vars=True).items():
        like = expected[name]
        assert tensor.is_meta and type(tensor) is type(like)
        assert (tensor.stride(), tensor.dtype, tensor.requires_grad) == (like.stride(), like.dtype, like.requires_grad)


def test_the_collector_is_left_as_it_was():
    with pytest.raises(KeyError), collector_paused():
        with collector_paused():
            pass
        assert not gc.isenabled()
        raise KeyError
    assert gc.isenabled()


class Restless(nn.Module):
    """Each pass changes a weight, a buffer and an attribute, and draws from all three generators."""

    def __init__(self):
        super().__init__()
        self.layer, self.passes = nn.LazyLinear(10), 0
        self.register_buffer("scale", torch.rand(()) + random.random() + np.random.rand())

    def forward(self, x):
        self.passes += 1
        self.scale += 1
        output = self.layer(x.flatten(1)) * self.scale * self.passes
        self.layer.weight.data.mul_(0.5)
        return output * (torch.rand(()).item() + random.random() + np.random.rand())


@pytest.mark.parametrize("is_own", [False, True])
def test_a_screen_builds_one_network_and_measures_as_on_two(is_own, monkeypatch):
    task = ImageTask(load_dataset("digits"))
    space = ChoiceSpace(lambda trial: Restless(), task.shape(RECIPE)) if is_own else NumberedSpace(NasBench201())
    arch, worker, builds = space.sample(np.random.RandomState(0)), Worker(space, task, "cpu", 1), []
    build = space.build
    monkeypatch.setattr(type(space), "build", lambda _, *args: builds.append(args) or build(*args))

    def measures(*names):
        trial = worker.run(Job(0, arch, RECIPE, seed=3, stop=0, metrics=metrics_for(names), takes_size=False))
        assert trial.status == "ok", trial.reason
        return trial.measures

    together = measures("gradient_norm", "logsynflow")
    assert len(builds) == 1
    assert together == measures("gradient_norm") | measures("logsynflow")
