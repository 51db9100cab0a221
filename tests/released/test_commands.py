"""Arguments that release 0.1 took on a user's images still find a space in which they mean something."""

import pytest

from gene_nas.planning.search import plan_search
from tests.released.problem import write_images


@pytest.mark.parametrize(
    ("options", "space"),
    [
        ({}, "convnet"),
        ({"screen": "naswot", "finalists": 2}, "convnet"),
        ({"finalists": 2}, "nb201"),
        ({"sampler": "exhaustive"}, "nb201"),
        ({"score": "az-nas"}, "nb201"),
        ({"screen": "consensus"}, "nb201"),
    ],
)
def test_the_default_space_takes_the_arguments(options, space, tmp_path):
    write_images(tmp_path / "shades.npz")
    plan = plan_search({"dataset": tmp_path / "shades.npz", "out": tmp_path / "run", **options})
    assert plan.settings.space == space
