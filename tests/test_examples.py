"""Each example runs as a user runs it. Those of Ray Tune and NNI are also the tests of their adapters."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from gene_nas.executors.ray_cluster import private_environment

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED = {
    "own_loop.py": ["best width: 16"],
    "own_data_and_models.py": ["best\nperceptron-64", "worse"],
    "with_optuna.py": ["best: {'width'"],
    "with_ray_tune.py": ["width 2: stopped at step 20", "width 128: stopped at step 80", "best: {'width': 128}"],
    "with_nni.py": ["best: width_128"],
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    python = os.environ.get("GENE_NAS_TEST_NNI") if name == "with_nni.py" else sys.executable
    if not python:
        pytest.skip("GENE_NAS_TEST_NNI does not name the Python of an environment with NNI")
    with private_environment():
        done = subprocess.run([python, EXAMPLES / name], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for line in EXPECTED[name]:
        assert line in done.stdout
