import pytest
import torch

from gene_nas.spec import Recipe
from gene_nas.spec.schedules import benchmark_recipe


def test_the_full_recipe_is_the_benchmarks():
    recipe = benchmark_recipe(200)
    assert (recipe.epochs, recipe.batch_size, recipe.lr, recipe.warmup_steps) == (200, 256, 0.1, 0)
    assert (recipe.momentum, recipe.weight_decay, recipe.init, recipe.precision) == (0.9, 5e-4, "pytorch", "float32")
    assert (recipe.channels, recipe.cells_per_stage, recipe.augment) == (16, 5, True)


def test_the_cosine_falls_once_an_epoch_as_torchs_does():
    recipe = benchmark_recipe(200).override(epochs=12)
    optimiser = torch.optim.SGD([torch.zeros(1)], lr=0.1)
    scheduler, total = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 12), recipe.total_steps(25_000)
    for epoch in range(12):
        rates = [recipe.lr_at(98 * epoch + step, total) for step in range(98)]
        assert rates == pytest.approx(scheduler.get_last_lr() * 98)
        optimiser.step()
        scheduler.step()


def test_a_cosine_over_steps_follows_the_warm_up():
    recipe = Recipe().override(steps=5, warmup_steps=2, lr=1.0, decay="cosine")
    assert [recipe.lr_at(step, 5) for step in range(5)] == pytest.approx([0.5, 1, 1, 0.75, 0.25])


@pytest.mark.parametrize(("images", "batch_size"), [(10, 16), (1438, 64), (4095, 128), (4096, 256), (10**6, 256)])
def test_few_images_get_smaller_batches_and_rates(images, batch_size):
    recipe = benchmark_recipe(200, images)
    assert (recipe.batch_size, recipe.lr) == (batch_size, pytest.approx(batch_size / 2560))
