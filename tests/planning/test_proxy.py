from dataclasses import replace

import pytest

from gene_nas import plan_search
from gene_nas.planning.proxy import fitted_to_space
from gene_nas.planning.spaces import find_space
from gene_nas.spec.presets import preset_recipe
from search_spaces import Naap440, Size


def fitted(space):
    recipe = fitted_to_space(preset_recipe("fast", "cifar10"), find_space(space).traits, 10)
    return recipe.resolution, recipe.channels, recipe.steps, recipe.warmup_steps


class Sized(Naap440):
    """Its networks cost `macs` at full size, in proportion to their pixels and to the square of their width."""

    def __init__(self, macs):
        self.macs = macs

    def size(self, arch, shape):
        return Size(1, self.macs * shape.resolution**2 * shape.channels**2 // 512**2)


@pytest.mark.parametrize(
    ("macs", "expected"),
    [
        (10**3, (32, 16, 2400, 160)),
        (2 * 10**6, (32, 16, 1200, 80)),
        (10**7, (32, 16, 600, 40)),
        (4 * 10**7, (16, 16, 600, 40)),
        (6 * 10**8, (16, 4, 600, 40)),
        (10**12, (16, 1, 600, 40)),
    ],
)
def test_the_proxy_network_follows_from_the_size_alone(macs, expected):
    assert fitted(Sized(macs)) == expected


def test_a_space_that_cannot_be_narrowed_keeps_its_channels():
    assert fitted("nats-size") == fitted("nb201") == (16, 16, 600, 40)


def test_what_the_user_gives_and_other_presets_are_kept(tmp_path):
    recipe = plan_search("naap-440", steps=100, resolution=16, out=tmp_path).spec.recipe
    assert (recipe.resolution, recipe.channels, recipe.steps, recipe.warmup_steps) == (16, 16, 100, 10)
    recipe = plan_search("nas-bench-101", preset="paper", lr=1, out=tmp_path).spec.recipe
    assert recipe == replace(preset_recipe("paper", "digits"), lr=1)


def test_a_space_is_not_narrowed_to_a_width_that_it_refuses():
    class AtLeastEight(Sized):
        def size(self, arch, shape):
            if shape.channels < 8:
                raise ValueError("too narrow")
            return super().size(arch, shape)

    assert fitted(AtLeastEight(10**12)) == (16, 8, 600, 40)
