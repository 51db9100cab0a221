"""The faults that are known of GPUs and of torch's settings, and what the package does about each."""

import copy
import gc
from contextlib import nullcontext
from functools import partial
from unittest.mock import MagicMock

import pytest
import torch
from torch import nn

from gene_nas import GeneTracker, Task, gene_score, gradient_moments
from gene_nas.devices import backend_of, cuda, repairs, reproducible, resolve_device, sound_numerics
from gene_nas.devices.recurrent import RECURRENT_LAYERS
from gene_nas.errors import UserError
from gene_nas.search.worker import Worker
from gene_nas.spec import Recipe
from gene_nas.theory import GradientFlow, kernel_machine
from gene_nas.trial import Job
from search_spaces import NasBench201, NumberedSpace
from tests.devices.cards import describe_cards

CPU, BACKENDS = torch.device("cpu"), torch.backends
OPERATIONS = BACKENDS.cuda.matmul, BACKENDS.cudnn.conv, BACKENDS.cudnn.rnn, BACKENDS.mkldnn.matmul
DATA = torch.arange(32.0).view(8, 4).sin(), torch.arange(8) % 2


def gradient(layer, x, device, context=nullcontext):
    x = x.detach().to(device).requires_grad_()
    with context():
        y = copy.deepcopy(layer).to(device)(x)
        y = y[0] if isinstance(y, tuple) else y
        return torch.autograd.grad(y.sin().sum(), x)[0].cpu()


def images():
    return torch.randn(2, 3, 7, 5).contiguous(memory_format=torch.channels_last)


LAYERS = {
    "padded pooling": (partial(nn.AvgPool2d, 3, 1, 1), images),
    "adaptive pooling": (partial(nn.AdaptiveAvgPool2d, (3, 8)), images),
    "adaptive pooling in 3D": (partial(nn.AdaptiveAvgPool3d, (2, 3, 4)), images),
    "adaptive maximum": (partial(nn.AdaptiveMaxPool2d, (3, 8)), images),
    "adaptive maximum in 3D": (partial(nn.AdaptiveMaxPool3d, (2, 3, 4)), images),
    "BatchNorm": (partial(nn.BatchNorm2d, 3), images),
    "convolution": (partial(nn.Conv2d, 3, 4, 3, bias=False), images),
    "LSTM": (lambda: nn.LSTM(3, 4, 2, dropout=0.5).eval(), partial(torch.randn, 5, 2, 3)),
    "GRU": (lambda: nn.GRU(3, 4).eval(), partial(torch.randn, 5, 2, 3)),
}


@pytest.mark.parametrize("name", LAYERS)
def test_a_repaired_layer_has_the_cpu_s_gradient(name, gpu):
    layer, x = (make() for make in LAYERS[name])
    actual = gradient(layer, x, gpu, partial(sound_numerics, gpu))
    torch.testing.assert_close(actual, gradient(layer, x, CPU), rtol=1e-4, atol=1e-5)


def test_the_simulated_faults_are_there_outside_the_repairs(fake):
    with sound_numerics(fake.DEVICE), sound_numerics(fake.DEVICE):
        pass
    pool, x = nn.AvgPool2d(3, 1, 1), images()
    assert not torch.allclose(gradient(pool, x, fake.DEVICE), gradient(pool, x, CPU))
    assert gradient(nn.LSTM(3, 4).eval(), torch.randn(5, 2, 3), fake.DEVICE).isnan().all()
    fake.reset("mps")
    assert gradient(nn.BatchNorm2d(3), x, fake.DEVICE).isnan().all()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", LAYERS)
@pytest.mark.parametrize("kind", ["cuda", "mps"])
def test_the_repairs_wrap_torch_s_own_kernels_too(name, kind):
    """The simulated GPU's kernels are Python functions. Those of the CPU are compiled, as a real GPU's are."""
    layer, x = (make() for make in LAYERS[name])
    context = partial(repairs.repaired, "CPU", backend_of(torch.device(kind)).repairs)
    torch.testing.assert_close(gradient(layer, x, CPU, context), gradient(layer, x, CPU))


def test_no_sum_is_left_to_atomic_additions(fake):
    model = nn.Sequential(nn.Embedding(9, 4), nn.AdaptiveAvgPool2d((2, 3)), nn.Flatten(), nn.Linear(6, 2))
    tokens, terms = torch.randint(9, (8, 5)), torch.randn(2, 3)
    expected = gradient_moments(model, tokens, DATA[1]).sample_grad_sq
    torch.testing.assert_close(gradient_moments(model.to(fake.DEVICE), tokens, DATA[1]).sample_grad_sq.cpu(), expected)
    operands = torch.ones(2, 4), torch.tensor([3, 0, 3], dtype=torch.int32), terms
    total, index, terms = (each.to(fake.DEVICE) for each in operands)
    with sound_numerics(fake.DEVICE):
        copied = total.index_add(1, index, terms, alpha=2)
        total.index_add_(1, index, terms, alpha=2)
        for name in LAYERS:
            gradient(*(make() for make in LAYERS[name]), fake.DEVICE)
    for added in (copied, total):
        torch.testing.assert_close(added.cpu(), operands[0].index_add(1, *operands[1:], alpha=2))
    assert fake.kernels["atomic additions"] == 0
    total.index_add_(1, index, terms)
    assert fake.kernels["atomic additions"] == 1


@pytest.mark.parametrize("is_packed", [False, True])
@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_the_kernel_of_a_recurrent_layer_gets_no_dropout_and_no_autocast(kind, is_packed):
    """A dropout of 1 makes the result certain. The CPU's kernels stand for cuDNN's."""
    layer, x, seen = kind(3, 4, 3, dropout=1.0, bidirectional=True), torch.randn(5, 2, 3).bfloat16(), []

    def run(x):
        return layer(nn.utils.rnn.pack_padded_sequence(x, [5, 3]) if is_packed else x)

    def watched(replacement, kernel, *args):
        def noting(*given):
            seen.append((given[6 if is_packed else 5], torch.is_autocast_enabled("cpu")))
            return kernel(*given)

        return replacement(noting, *args)

    watching = [each._replace(replacement=partial(watched, each.replacement)) for each in RECURRENT_LAYERS]
    with repairs.repaired("CPU", watching), torch.autocast("cpu", torch.bfloat16):
        actual = run(x)
    assert seen == [(0.0, False)] * 3
    expected = run(x.float())
    torch.testing.assert_close(actual, expected)
    gradients = [torch.autograd.grad(state[0].sum(), layer.weight_hh_l0) for _, state in (actual, expected)]
    torch.testing.assert_close(*gradients)


def flags():
    """Every setting of TF32, of which the older ones raise if they disagree with the newer."""
    values = [each.fp32_precision for each in OPERATIONS]
    for read in (torch.get_float32_matmul_precision, lambda: BACKENDS.cudnn.allow_tf32):
        try:
            values.append(read())
        except RuntimeError:
            values.append("raises")
    return values


@pytest.mark.parametrize(
    "choose",
    [
        lambda patch: None,
        lambda patch: torch.set_float32_matmul_precision("high"),
        lambda patch: setattr(BACKENDS.cudnn, "allow_tf32", False),
        lambda patch: patch.setattr(BACKENDS, "fp32_precision", "tf32"),
        lambda patch: setattr(BACKENDS.cuda.matmul, "fp32_precision", "tf32"),
        lambda patch: setattr(BACKENDS.cudnn.conv, "fp32_precision", "ieee"),
    ],
)
def test_tf32_is_off_in_every_measurement_and_the_user_s_choice_returns(choose):
    model, seen = nn.Linear(4, 2), set()
    model.register_forward_hook(lambda *_: seen.add(tuple(flags())))
    with reproducible(CPU, 1), pytest.MonkeyPatch.context() as patch:  # so that this test leaves no trace
        torch.set_float32_matmul_precision("highest")
        BACKENDS.cuda.matmul.fp32_precision = BACKENDS.mkldnn.matmul.fp32_precision = "none"
        BACKENDS.cudnn.allow_tf32 = True
        choose(patch)
        before = flags()
        gradient_moments(model, *DATA)
        GeneTracker(model, *DATA, train_size=8).step(0.1)
        gene_score(model, DATA, steps=1)
        assert flags() == before
    assert seen == {("ieee", "ieee", "ieee", "ieee", "highest", False)}


def test_names_of_devices(monkeypatch):
    describe_cards(monkeypatch, (8, 0), (9, 0))
    monkeypatch.setattr(torch.mps, "device_count", lambda: 1)
    names = {"auto": "cuda:0", "cuda:1": "cuda:1", "cpu:0": "cpu", "mps": "mps:0"}
    assert {name: str(resolve_device(name)) for name in names} == names
    describe_cards(monkeypatch)
    assert resolve_device("auto") == CPU


@pytest.mark.parametrize(
    ("name", "cards", "has_driver", "cause"),
    [
        ("tpu", [], True, "unknown device 'tpu'"),
        ("cuda:x", [], True, "unknown device"),
        ("auto:0", [], True, "unknown device"),
        ("cuda:1", [(8, 0)], True, "sees 1 CUDA devices"),
        ("cuda", [(8, 0)], False, "its driver does not start"),
        ("cuda", [(7, 0)], True, "no kernels for compute capability 7.0"),
    ],
)
def test_a_device_that_would_not_work_is_refused_with_the_cause(monkeypatch, name, cards, has_driver, cause):
    describe_cards(monkeypatch, *cards, has_driver=has_driver)
    with pytest.raises(UserError, match=cause):
        gene_score(nn.Linear(4, 2), DATA, device=name)


@pytest.mark.parametrize(
    ("error", "lasts", "failure"),
    [
        (RuntimeError("CUBLAS_STATUS_EXECUTION_FAILED"), True, "device_error"),
        (RuntimeError("shapes do not match"), False, "error"),
        (torch.OutOfMemoryError("CUDA out of memory"), False, "gpu_full"),
        (RuntimeError("MPS backend out of memory"), False, "gpu_full"),
    ],
)
def test_a_worker_tells_a_broken_device_from_a_full_one(fake, error, lasts, failure):
    class Failing(NasBench201):
        def build(self, arch, shape):
            fake.error = error if lasts else None
            raise error

    space = NumberedSpace(Failing())
    assert Worker(space, Task(DATA), "fake", 1).run(Job(0, space.arch(0), Recipe(), 0)).failure == failure
    if lasts:
        with pytest.raises(UserError, match="fake:0 cannot be used: CUBLAS"):
            Worker(space, Task(DATA), "fake", 1)


def test_the_theory_refuses_a_device_without_float64(fake):
    fake.reset("mps")
    with pytest.raises(UserError, match="needs float64"):
        kernel_machine(nn.Linear(4, 2).to(fake.DEVICE), DATA, DATA, GradientFlow(1))


@pytest.mark.parametrize("is_refused", [False, True])
def test_a_capture_is_warmed_up_on_its_stream_and_cleared_up_after(monkeypatch, is_refused):
    """Only the order of the calls is tested here, on a mock of `torch.cuda`."""
    mock = MagicMock()
    monkeypatch.setattr(cuda, "torch", mock)
    monkeypatch.setattr(cuda, "_capturing_stream", mock.side)
    mock.cuda.CUDAGraph().capture_end.side_effect = RuntimeError("refused") if is_refused else None
    mock.cuda.stream().__exit__.return_value = mock.cuda.device().__exit__.return_value = False
    with pytest.raises(RuntimeError, match="refused") if is_refused else nullcontext():
        cuda.Cuda().capture(torch.device("cuda", 0), mock.work)
    clearing = ["graphsafe_set_state", "_cuda_endAllocateToPool"]
    order = ["wait_stream", "work", "capture_begin", "work", "capture_end", *clearing * is_refused, "wait_stream"]
    called = [name.rpartition(".")[2] for name, *_ in mock.mock_calls]
    assert [name for name in called if name in order + clearing] == order
    assert gc.isenabled()
