"""The network's inputs equal those of a float64 oracle, also after export."""

import numpy as np
import pandas as pd
import pytest
import torch

from gene_nas.tasks.tables.columns.category import MOST_ONE_HOT, MOST_PLAIN
from gene_nas.tasks.tables.features import TableFeatures
from gene_nas.tasks.tables.kinds import Kinds
from gene_nas.tasks.tables.preparation import Preparation
from gene_nas.tasks.tables.statistics import Targets

ROWS = 2_000
RANDOM = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "normal": RANDOM.normal(size=ROWS),
        "plan": RANDOM.choice(["a", "b", "c"], ROWS),
        "heavy": np.where(RANDOM.random(ROWS) < 0.1, np.nan, RANDOM.lognormal(0, 4, ROWS)),
        "town": [f"town {number}" for number in RANDOM.integers(0, 300, ROWS)],
        "sparse": np.where(RANDOM.random(ROWS) < 0.9, 0, RANDOM.normal(0, 1e6, ROWS)),
        "offset": 1e12 + RANDOM.normal(size=ROWS),
    }
)
LATER = FRAME.iloc[:300].copy()
LATER.loc[0, ["normal", "plan", "sparse"]] = [np.nan, "new", 1e300]


def prepare(columns, is_plain=False):
    return Preparation.fit(FRAME[list(columns)], Targets(np.arange(ROWS) % 2, True), Kinds(is_plain=is_plain))


def oracle(preparation):
    numbers, flags = [], []
    for column in preparation.used:
        training, cells = FRAME[column.name], LATER[column.name]
        if column.kind == "category":
            assert training.value_counts()[list(column.categories)].is_monotonic_decreasing
            flags += [cells == category for category in column.categories[:MOST_ONE_HOT]]
            if training.nunique() > MOST_ONE_HOT:
                flags.append(cells.isin(column.categories[MOST_ONE_HOT:]))
            if training.nunique() > MOST_PLAIN:
                flags.append(~cells.isin(column.categories))
            continue
        median = training.quantile(0.5, interpolation="lower")
        spread = 3 * (training[training != median] - median).abs().median()
        size = np.sqrt((np.arcsinh((training - median) / spread) ** 2).clip(upper=100).mean())
        numbers.append((np.arcsinh((cells - median) / spread) / max(size, 0.4)).clip(-10, 10).fillna(0))
        if training.isna().any():
            flags.append(cells.isna())
    return np.column_stack(numbers + flags)


@pytest.mark.parametrize("columns", [FRAME.columns, ["normal"], ["plan"], ["heavy"]])
def test_plain_inputs_equal_the_oracle(columns):
    preparation = prepare(columns, is_plain=True)
    features = TableFeatures(preparation)
    inputs = features(torch.from_numpy(preparation.encode(LATER)))
    assert inputs.shape == (len(LATER), preparation.width) and not list(features.parameters())
    np.testing.assert_allclose(inputs, oracle(preparation), atol=1e-5)


def test_every_distribution_arrives_at_a_like_scale():
    preparation = prepare(["normal", "heavy", "sparse", "offset"])
    sizes = TableFeatures(preparation)(torch.from_numpy(preparation.encode(FRAME)))[:, :4].square().mean(0).sqrt()
    assert sizes.min() > 0.3 and sizes.max() < 1.1


@pytest.mark.slow
def test_the_layer_exports_with_a_free_batch_size(tmp_path):
    preparation = prepare(FRAME.columns)
    features, encoded = TableFeatures(preparation).eval(), torch.from_numpy(preparation.encode(LATER))
    program = torch.export.export(features, (encoded[:4].clone(),), dynamic_shapes=({0: torch.export.Dim("rows")},))
    torch.export.save(program, tmp_path / "features.pt2")
    torch.testing.assert_close(torch.export.load(tmp_path / "features.pt2").module()(encoded), features(encoded))

    runtime = pytest.importorskip("onnxruntime", reason="the ONNX check needs the extra onnx")
    torch.onnx.export(program, f=tmp_path / "features.onnx", verbose=False)
    session = runtime.InferenceSession(tmp_path / "features.onnx")
    for rows in (encoded[:1], encoded):
        np.testing.assert_allclose(session.run(None, {"encoded": rows.numpy()})[0], features(rows), atol=1e-5)
