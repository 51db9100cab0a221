"""Each example runs as the main program. Those of Ray Tune and NNI are also the tests of their adapters."""

import os
import re
import runpy
import subprocess
import sys
from pathlib import Path
from unittest.mock import patch

import pytest

from gene_nas.executors.ray_cluster import private_environment

pytestmark = pytest.mark.slow

EXAMPLES = Path(__file__).parents[1] / "examples"
EXPECTED = {  # patterns that the output must hold
    "own_loop.py": ["best width: 16"],
    "own_data_and_models.py": [r"(conv|perceptron-64) .*accuracy [6-9]\d%: best", r"perceptron-4 .*: worse"],
    "regression_on_ray.py": ["over_limit", r"best: depth [12], [1-4]?\d{3} param", r"unseen samples: 0\.[012]"],
    "text_classifier.py": [r'\A.*"window": 2}.* (9\d|100)%', r'"window": 1}.* [45]\d%\n\Z'],
    "own_proxy_score.py": [r'\A(trained .*"width": (32|128),.*\n){3}(screened .*\n){9}', r"best: (8[5-9]|9\d)%"],
    "own_sampler.py": [r"generation 0: log_lr  -4\.0", r"generation 2: log_lr -1\.25", "best: generation [12]"],
    "with_lightning.py": [r"stopped early, after \d+ epochs; the best is in .*\.ckpt"],
    "with_huggingface.py": [r"stopped early, after \d+ epochs; the best is in runs/bert/checkpoint-\d+"],
    "with_optuna.py": ["best: {'width'"],
    "with_ray_tune.py": ["width 2: stopped at step 20", "width 128: stopped at step 80", "best: {'width': 128}"],
    "with_nni.py": ["best: width_128"],
}
PYTHONS = {  # of those that need a process of their own, for Ray or for other packages
    "regression_on_ray.py": sys.executable,
    "with_ray_tune.py": sys.executable,
    "with_nni.py": os.environ.get("GENE_NAS_TEST_NNI"),
}


@pytest.mark.parametrize("name", sorted(path.name for path in EXAMPLES.glob("*.py")))
def test_example(name, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    if name not in PYTHONS:
        with patch.dict(os.environ):  # where Lightning leaves its seed
            runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        printed = capsys.readouterr().out
    elif PYTHONS[name]:
        with private_environment():
            done = subprocess.run([PYTHONS[name], EXAMPLES / name], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        printed = done.stdout
    else:
        pytest.skip("GENE_NAS_TEST_NNI does not name the Python of an environment with NNI")
    for pattern in EXPECTED[name]:
        assert re.search(pattern, printed), printed
