"""The adapters for searches measure in the metric of the optimiser that they are given, with no further option."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from gene_nas.errors import UnknownOptimizerError


def through_optuna(model, data, monkeypatch, **options):
    optuna = pytest.importorskip("optuna")
    from gene_nas.integrations.optuna import report_gene

    return report_gene(optuna.create_study().ask(), model, data, **options)


def through_tune(model, data, monkeypatch, **options):
    tune, reports = pytest.importorskip("ray.tune"), []
    from gene_nas.integrations.ray_tune import report_gene

    monkeypatch.setattr(tune, "report", reports.append)
    report_gene(model, data, **options)
    return reports[-1]["gene"]


def through_nni(model, data, monkeypatch, **options):
    nni, reports = pytest.importorskip("nni"), []
    from gene_nas.integrations.nni import gene_evaluator

    monkeypatch.setattr(nni, "report_intermediate_result", reports.append)
    monkeypatch.setattr(nni, "report_final_result", reports.append)
    gene_evaluator(data, **options).evaluate(model)
    return -reports[-1]


def through_naslib(model, data, monkeypatch, **options):
    from gene_nas.integrations.naslib import GenePredictor

    return -GenePredictor(**options).query(model, data)


@pytest.fixture(params=[through_optuna, through_tune, through_nni, through_naslib])
def gene(request, data, models, monkeypatch):
    return partial(request.param, models["wide"], data, monkeypatch, steps=8)


def test_gene_is_in_adam_s_metric(gene):
    """Adam makes the same steps on 100 times the loss, so Gene must grow 100 times. A plain U_sgd would grow 10,000."""
    adam = partial(torch.optim.AdamW, lr=0.05)
    larger = gene(optimizer=adam, loss_fn=lambda outputs, targets: 100 * F.cross_entropy(outputs, targets))
    assert larger == pytest.approx(100 * gene(optimizer=adam), rel=1e-4)


def test_an_optimiser_of_unknown_metric_is_named(gene):
    with pytest.raises(UnknownOptimizerError, match="Adagrad"):
        gene(optimizer=torch.optim.Adagrad)
