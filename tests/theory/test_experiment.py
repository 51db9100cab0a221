import pytest
import torch

from gene_nas.bound_experiment.run import run_experiment
from gene_nas.bound_experiment.setup import Experiment, TwoClasses, WideNetwork, draw, logistic_loss
from gene_nas.theory import kernel_machine, norm_bound, single_run_bound

CPU = torch.device("cpu")


@pytest.mark.parametrize("share", [0, 0.2, 1])
def test_label_noise_is_the_share_that_is_flipped(share):
    ones = torch.ones(2000, 1), torch.ones(2000)
    held_out, sets = draw(TwoClasses(ones, ones), Experiment(dataset="digits", seed=0, sets=2), share, CPU)
    assert [(y == -1).double().mean().item() for _, y in (held_out, *sets)] == pytest.approx([share] * 4, abs=0.05)


def test_the_figures_are_those_of_the_library_for_the_trained_network():
    data = TwoClasses(*((x, x[:, 0].sign()) for x in torch.randn(2, 12, 3)))
    experiment = Experiment(dataset="digits", seed=0, train_size=6, sets=2, time=3, width=4, records=1)
    result = run_experiment(data, experiment, 0, CPU, lambda title: lambda share: None)
    model, (held_out, (train, *_)) = WideNetwork(3, 4), draw(data, experiment, 0, CPU)
    single = single_run_bound(model, train, experiment.flow, loss_fn=logistic_loss)
    assert result["single_run_bound"] == pytest.approx(single.bound[-1].item(), rel=1e-4)
    untrained = norm_bound(model, 6)
    model.load_state_dict(kernel_machine(model, train, held_out, experiment.flow, loss_fn=logistic_loss).weights)
    assert result["comparators"]["norm"] == pytest.approx(norm_bound(model, 6), rel=1e-4) != untrained
