from dataclasses import replace

import pytest
import torch
import torch.nn.functional as F

from benchmarks.textbook import copy_weights, textbook_network
from gene_nas.search.worker import Worker
from gene_nas.spec.presets import preset_recipe
from gene_nas.tasks.images.task import ImageTask
from gene_nas.trial import Job
from search_spaces import NasBench201, NumberedSpace
from tests import oracle

SPACE = NasBench201()
TINY = preset_recipe("smoke", "digits").override(channels=4, steps=4, probe_size=8, probe_gradients=8)


class WithDropout(NasBench201):
    def build(self, arch, shape):
        return torch.nn.Sequential(super().build(arch, shape), torch.nn.Dropout(0.2))


def job(index=77, seed=0, **fields):
    return Job(index, SPACE.arch(index), TINY.override(**fields), seed)


@pytest.fixture
def worker(digits, device):
    return Worker(NumberedSpace(SPACE), ImageTask(digits), device.type, 1)


@pytest.mark.parametrize(("rule", "gradients"), [("alone", oracle.gradients), ("share", oracle.shares)])
def test_a_trial_is_what_a_plain_loop_gives(worker, rule, gradients):
    task = job(probe_schedule="every", warmup_steps=2, lr=0.01, probe_batch_norm=rule)
    own, _ = worker.candidate(task).initial(task.recipe)
    batches = worker.task.batches(task.recipe, 0, next(own.parameters()))
    model, probe = copy_weights(own.cpu(), textbook_network(task.arch, 10, 4, 1)).double(), batches.probe(8)
    optimiser = torch.optim.SGD(model.parameters(), momentum=0.9, weight_decay=5e-4, nesterov=True)
    kernels, losses, rates = [], [], [0.005, 0.01, 0.01, 0.005]
    for step, optimiser.param_groups[0]["lr"] in enumerate(rates):
        rows = gradients(model, *probe)
        kernels.append(rows @ rows.T)
        inputs, targets = batches.batch(step)
        optimiser.zero_grad()
        loss = F.cross_entropy(model(inputs.cpu().double()), targets.cpu())
        loss.backward()
        losses.append(loss.item())
        optimiser.step()
    trial = worker.run(task)
    assert trial.measures == pytest.approx({"tse": sum(losses), "recent_loss": losses[-1]}, rel=1e-3)
    assert [point["step"] for point in trial.curve] == [1, 2, 3, 4]
    for step, point in enumerate(trial.curve, start=1):
        expected = losses[step - 1], oracle.u_sgd(kernels[:step], rates[:step], 1797)
        assert (point["batch_loss"], point["u_sgd"]) == pytest.approx(expected, rel=5e-3)
    assert trial.u_sgd == pytest.approx(oracle.u_sgd(kernels, rates, 1797), rel=5e-3)
    assert trial.train_loss == pytest.approx(
        F.cross_entropy(model(probe[0].cpu().double()), probe[1].cpu()).item(), rel=1e-3
    )


def test_a_score_depends_on_the_job_alone(worker):
    state = torch.get_rng_state(), torch.get_num_threads()
    first, other, again = (replace(worker.run(task), seconds=0) for task in (job(), job(seed=1), job()))
    assert first.status == "ok"
    assert first == again
    assert first.gene != other.gene
    assert torch.equal(torch.get_rng_state(), state[0])
    assert torch.get_num_threads() == state[1]


@pytest.mark.slow
@pytest.mark.parametrize("schedule", ["geometric", "adaptive"])
def test_a_continued_training_is_an_uninterrupted_one(digits, device, schedule):
    worker = Worker(NumberedSpace(WithDropout()), ImageTask(digits.part(slice(70))), device.type, 1)
    task, checkpoint = job(steps=12, probe_schedule=schedule), None
    for stop in (3, 7):
        checkpoint = worker.run(replace(task, stop=stop, checkpoint=checkpoint)).checkpoint
    continued, whole = (replace(worker.run(replace(task, checkpoint=c)), seconds=0) for c in (checkpoint, None))
    assert (whole.status, len(whole.epochs), whole.checkpoint) == ("ok", 4, None)
    assert continued == whole
    assert worker.run(replace(task, seed=1, checkpoint=checkpoint)).gene != worker.run(replace(task, seed=1)).gene


def test_gene_is_recorded_after_each_epoch(digits, device):
    worker = Worker(NumberedSpace(SPACE), ImageTask(digits.part(slice(70))), device.type, 1)
    one, two = (worker.run(job(epochs=epochs, decay="constant")) for epochs in (1, 2))
    assert [score.gene for score in two.epochs] == [one.gene, two.gene]


def test_bfloat16_is_close_to_float32(worker, monkeypatch):
    monkeypatch.setenv("GENE_NAS_NATIVE", "0")  # or so small a network would keep float32
    exact, mixed = (worker.run(job(precision=precision)).gene for precision in ("float32", "bfloat16"))
    assert mixed != exact
    assert mixed == pytest.approx(exact, rel=0.05)


@pytest.mark.parametrize("lr", [1e3, 1e30])
def test_divergence_is_a_failure_with_no_score(worker, lr):
    trial = worker.run(job(lr=lr))
    assert (trial.status, trial.gene, trial.train_loss, trial.u_sgd) == ("failed", None, None, None)
    assert trial.reason.startswith("diverged")


def test_a_disconnected_cell_is_scored_and_marked(worker):
    trial = worker.run(job(SPACE.index("|nor_conv_3x3~0|+|none~0|none~1|+|none~0|none~1|skip_connect~2|")))
    assert (trial.status, trial.connected) == ("ok", False)


def test_the_paper_s_initialisation(worker):
    task = job(9930, init="kaiming", channels=32)
    model, _ = worker.candidate(task).initial(task.recipe)
    weight = model.get_submodule("blocks.3.first.conv").weight
    assert weight.std().item() == pytest.approx((2 / (128 * 9)) ** 0.5, rel=0.02)
    assert not model.classifier.bias.any()
