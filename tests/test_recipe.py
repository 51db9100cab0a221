import math

import pytest

from gene_nas.errors import UserError
from gene_nas.spec import Recipe
from gene_nas.spec.presets import PRESETS, preset_recipe


@pytest.mark.parametrize(("dataset", "lr"), [("cifar10", 0.01), ("cifar100", 0.1)])
def test_paper_is_the_paper_s_protocol(dataset, lr):
    recipe = preset_recipe("paper", dataset)
    assert (recipe.resolution, recipe.channels, recipe.cells_per_stage, recipe.init) == (32, 16, 5, "kaiming")
    assert (recipe.batch_size, recipe.total_steps(50_000), recipe.augment) == (256, 392, True)
    assert {recipe.lr_at(step, 392) for step in range(392)} == {lr}
    assert (recipe.momentum, recipe.weight_decay, recipe.precision) == (0.9, 5e-4, "float32")
    assert (recipe.probe_size, recipe.probe_gradients, recipe.probe_schedule) == (600, None, "every")


def test_thorough_trains_the_full_network_as_fast_does():
    recipe, fast = (preset_recipe(preset, "cifar100") for preset in ("thorough", "fast"))
    assert recipe == fast.override(resolution=32, cells_per_stage=5, epochs=12, batch_size=256, augment=True, lr=0.1)


def test_a_recipe_fits_the_user_s_data():
    assert PRESETS["fast"].recipe_for(50_000, 10) == preset_recipe("fast", "cifar10")
    assert PRESETS["fast"].recipe_for(50_000, 200) == preset_recipe("fast", "cifar100")
    tiny = PRESETS["fast"].recipe_for(40, 2)
    assert (tiny.steps, tiny.warmup_steps, tiny.probe_size) == (20, 5, 40)


def test_warm_up_then_linear_decay():
    recipe = Recipe(lr=1.0, warmup_steps=2, decay="linear")
    assert [recipe.lr_at(step, 6) for step in range(6)] == [0.5, 1, 1, 0.75, 0.5, 0.25]


def test_one_length_replaces_the_other():
    assert Recipe().override(steps=7, lr=None).total_steps(1000) == 7
    assert Recipe().override(steps=7).override(epochs=3).total_steps(1000) == 12


@pytest.mark.parametrize(
    "fields",
    [
        {"resolution": 8},
        {"resolution": 18},
        {"lr": math.nan},
        {"lr": 0},
        {"steps": 0},
        {"steps": 1, "epochs": 1},
        {"init": "x"},
    ],
)
def test_a_bad_field_is_named(fields):
    with pytest.raises(UserError, match=next(iter(fields))):
        Recipe().override(**fields)
