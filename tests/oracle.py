"""The definitions, computed the slow and obvious way in float64."""

import math
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import torch
import torch.nn.functional as F
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from search_spaces.copying import copied


def kernel(model, inputs, targets, loss_fn=F.cross_entropy):
    """K_ij = <g_i, g_j>, where g_i is the gradient of sample i's own loss."""
    rows = gradients(model, inputs, targets, loss_fn)
    return rows @ rows.T


def gradients(model, inputs, targets, loss_fn=F.cross_entropy):
    """A row for each sample, which passes alone through its own copy of the model."""
    passes = _passes(model, inputs, targets)
    return torch.stack([_gradient(loss_fn(outputs, y), alone) for alone, outputs, y in passes])


def batch_gradients(model, inputs, targets, loss_fn):
    """N times the gradient of the whole batch's loss for each sample's own copy of the model."""
    copies, outputs, each_target = zip(*_passes(model, inputs, targets), strict=True)
    loss = loss_fn(torch.cat(outputs), torch.cat(each_target)).mean()
    return len(copies) * torch.stack([_gradient(loss, alone) for alone in copies])


def shares(model, inputs, targets, loss_fn=F.cross_entropy):
    """N times the gradient of the batch's loss for each sample's own copy, where BatchNorm joins the copies' inputs.

    The copies run in threads, which wait for each other at every BatchNorm that is in training mode.
    """
    copies = [copied(model).cpu().double() for _ in targets]
    barrier, waiting = threading.Barrier(len(copies), timeout=60), [None] * len(copies)

    class Joined(TorchFunctionMode):
        def __init__(self, sample):
            self.sample = sample

        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is not F.batch_norm or not kwargs["training"]:
                return func(*args, **kwargs or {})
            x = waiting[self.sample] = args[0]
            barrier.wait()
            values = torch.cat(waiting).movedim(1, -1).flatten(0, -2)
            barrier.wait()
            y = (x.movedim(1, -1) - values.mean(0)) / (values.var(0, correction=0) + kwargs["eps"]).sqrt()
            return (y if kwargs["weight"] is None else y * kwargs["weight"] + kwargs["bias"]).movedim(-1, 1)

    def forward(i):
        with Joined(i):
            return copies[i](_sample(i, inputs))

    with ThreadPoolExecutor(len(copies)) as threads:
        outputs = torch.cat(list(threads.map(forward, range(len(copies)))))
    loss = loss_fn(outputs, targets.cpu())
    return len(copies) * torch.stack([_gradient(loss, each) for each in copies])


def _passes(model, inputs, targets):
    for i in range(len(tree_leaves(targets)[0])):
        alone = copied(model).cpu().double()
        x, y = tree_map_only(torch.Tensor, partial(_sample, i), (inputs, targets))
        yield alone, alone(**x) if isinstance(x, dict) else alone(*x) if isinstance(x, tuple | list) else alone(x), y


def _gradient(loss, model):
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    parts = torch.autograd.grad(loss, trainable, retain_graph=True, materialize_grads=True)
    return torch.cat([part.to_dense().flatten() for part in parts])


def metric(model, optimizer, rows):
    """Each entry's learning rate times its factor and its preconditioner, after a step on a batch like the rows.

    A copy of the optimiser takes that step, and its own state is read.
    """
    trainable = [parameter for parameter in model.parameters() if parameter.requires_grad]
    groups, parts = {p: group for group in optimizer.param_groups for p in group["params"]}, []
    for p, own in zip(trainable, rows.split([p.numel() for p in trainable], 1), strict=True):
        group = groups.get(p, {"lr": 0})
        if p not in groups or type(optimizer) is torch.optim.SGD:
            parts.append(torch.full_like(own[0], group["lr"]))
            continue
        decay = 0 if type(optimizer) is torch.optim.AdamW else group["weight_decay"]
        mean = own.mean(0) + decay * p.detach().cpu().flatten()
        state = _state_after(optimizer, p, group, (mean**2 + own.var(0, correction=0) / len(own)).sqrt())
        if type(optimizer) is torch.optim.RMSprop:
            centre = _state_after(optimizer, p, group, mean).get("grad_avg", 0)
            v, factor = state["square_avg"] - centre**2, 0.1 / (1 - group["momentum"])
        else:
            v = state["max_exp_avg_sq" if group["amsgrad"] else "exp_avg_sq"]
            v, factor = v / (1 - group["betas"][1] ** state["step"].item()), 0.1
        parts.append(group["lr"] * factor / (v.sqrt().flatten() + group["eps"]))
    return torch.cat(parts)


def _state_after(optimizer, parameter, group, gradient):
    twin = parameter.detach().cpu().clone()
    stepped = type(optimizer)([{**group, "params": [twin], "weight_decay": 0}])
    stepped.state[twin] = {name: value.cpu().clone() for name, value in optimizer.state.get(parameter, {}).items()}
    twin.grad = gradient.view_as(twin)
    stepped.step()
    return stepped.state[twin]


def _sample(i, tensor):
    one = tensor[i : i + 1].cpu().clone()
    return one.double() if one.is_floating_point() else one


def u_sgd(kernels, rates, train_size):
    a = [k.mean().item() for k in kernels]
    b = [k.diagonal().mean().item() for k in kernels]
    return sum(
        rates[t - 1] * math.sqrt((a[t - 1] + a[t]) / 2 * (b[t - 1] + b[t]) / 2 / train_size)
        for t in range(1, len(rates))
    )


def assert_moments_match(found, expected_kernel, tolerance=1e-10):
    torch.testing.assert_close(
        found.sample_grad_sq.cpu().double(), expected_kernel.diagonal(), rtol=tolerance, atol=1e-20
    )
    assert math.isclose(found.mean_grad_sq, expected_kernel.mean().item(), rel_tol=tolerance, abs_tol=1e-20)


@torch.no_grad()
def perturbed(model):
    """Norms start at scale 1 and shift 0, which would hide a rule that ignores them."""
    for parameter in model.parameters():
        parameter.add_(0.1 * torch.randn_like(parameter))
    return model
