"""What the tests of both callbacks share: a hand-written loop to compare with, and readers of the results."""

import os
import socket
import tempfile
from dataclasses import asdict

import pytest
import torch

from gene_nas import GeneTracker

NAMES = ("gene", "train_loss", "u_sgd")
SIZE = 16  # of the training sets, which the default probe and its gradient samples cover whole


def by_hand(model, optimizer, inputs, targets, batches, batch_loss, **options):
    """The scores after each step, by its number."""
    tracker = GeneTracker(
        model, inputs, targets, SIZE, optimizer=optimizer, schedule="geometric", growth=1.5, **options
    )
    scores = {}
    for step, rows in enumerate(batches, start=1):
        tracker.step()
        optimizer.zero_grad()
        batch_loss(rows).backward()
        optimizer.step()
        scores[step] = asdict(tracker.score())
    return scores


def in_order(epochs, batch_size=8):
    return torch.arange(SIZE).split(batch_size) * epochs


def in_tensorboard(folder, prefix=""):
    """The first value of each name at each step."""
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    scores = {}
    for file in sorted(folder.rglob("events.out.tfevents.*")):
        events = EventAccumulator(str(file)).Reload()
        for name in NAMES:
            for event in events.Scalars(prefix + name):
                scores.setdefault(event.step, {}).setdefault(name, event.value)
    return scores


def assert_close(scores, expected, steps, rel=1e-4):
    assert scores == {step: pytest.approx(expected[step], rel=rel) for step in steps}


def in_two_processes(work):
    """What `work()` returns in each of two forked processes, which meet in a file and talk over loopback."""
    if not hasattr(os, "fork"):
        pytest.skip("this system cannot fork")
    context = torch.multiprocessing.get_context("fork")
    results = context.SimpleQueue()
    loopback = next(name for _, name in socket.if_nameindex() if name.startswith("lo"))

    def run(rank):
        os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0", GLOO_SOCKET_IFNAME=loopback)
        os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.FileStore(store, 2), rank=rank, world_size=2
        )
        results.put(work())

    with tempfile.TemporaryDirectory() as folder:
        store = f"{folder}/store"
        processes = [context.Process(target=run, args=(rank,), daemon=True) for rank in range(2)]
        for process in processes:
            process.start()
        for process in processes:
            process.join(200)
            process.kill()
    assert [process.exitcode for process in processes] == [0, 0]
    return results.get(), results.get()
