"""The heads on frozen features, against scikit-learn."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.model_selection import LeaveOneOut, cross_val_predict

from gene_nas.metrics import heads


@pytest.mark.parametrize("width", [5, 60])
def test_left_out_predictions_are_those_of_refitting(width, monkeypatch):
    monkeypatch.setattr(heads, "_PENALTIES", torch.tensor([0.5], dtype=torch.float64))
    features = torch.randn(30, width)
    targets = features[:, :2] + torch.randn(30, 2)
    head, left_out = heads.ridge_head(features, targets)
    inputs = heads.standardised(features)[0]
    reference = Ridge(0.5 * width)
    np.testing.assert_allclose(left_out, cross_val_predict(reference, inputs, targets, cv=LeaveOneOut()), atol=1e-4)
    np.testing.assert_allclose(head(features), reference.fit(inputs, targets).predict(inputs), atol=1e-4)


def test_a_head_is_about_as_sure_as_it_is_right():
    targets = torch.arange(2400) % 3
    features = torch.randn(2400, 200) + torch.eye(3, 200)[targets] * 2
    sureness, predicted = heads.fit_head(features[:400], targets[:400], 3, None)(features[400:]).softmax(1).max(1)
    accuracy = (predicted == targets[400:]).float().mean()
    assert accuracy > 0.6
    assert abs(sureness.mean() - accuracy) < 0.1
