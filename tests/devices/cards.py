"""CUDA cards that torch reports, and on which nothing can be computed."""

from types import SimpleNamespace

import torch


def describe_cards(monkeypatch, *capabilities, has_driver=True):
    """Make torch see a card of 24 GiB for each compute capability. Its kernels are those of the CUDA 13 build."""
    built_for = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120", "compute_120"]
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: has_driver)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: built_for)
    monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=24 * 2**30))
