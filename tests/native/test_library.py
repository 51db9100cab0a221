"""Building the compiled operations, and doing without them."""

import logging
import platform
import shutil
import subprocess
import sys

import pytest
import torch

from gene_nas.native import heap, library
from gene_nas.native.convolution import conv2d


@pytest.fixture
def cache(calls, monkeypatch, tmp_path):
    """An empty cache, and a source that builds at once."""
    source = tmp_path / "empty.c"
    source.write_text("".join(f"int {name}(void) {{ return 1; }}\n" for name in library._SIGNATURES))
    monkeypatch.setattr(library, "_SOURCE", source)
    monkeypatch.setattr(library.platformdirs, "user_cache_path", lambda name: tmp_path / name)
    library.library.cache_clear()
    yield tmp_path / "gene-nas" / "native"
    library.library.cache_clear()


def reloaded():
    library.library.cache_clear()
    return library.library()


def test_the_library_is_built_once_for_each_source(cache):
    assert reloaded()
    (built,) = cache.iterdir()
    written = built.stat().st_mtime_ns
    assert reloaded() and built.stat().st_mtime_ns == written
    library._SOURCE.write_text(library._SOURCE.read_text() + "\n")
    assert reloaded() and len(list(cache.iterdir())) == 2


def test_a_cache_that_cannot_be_written_is_done_without(cache):
    cache.parent.write_text("a file where the folder should be")
    assert reloaded()


@pytest.mark.parametrize(
    "damage",
    [lambda whole: b"", lambda whole: whole[: len(whole) // 2], lambda whole: whole[:4096].ljust(len(whole), b"\0")],
)
def test_a_damaged_copy_is_built_again(cache, monkeypatch, tmp_path, damage):
    reloaded()
    (built,) = shutil.copytree(cache, tmp_path / "other" / "native").iterdir()
    damaged = damage(built.read_bytes())
    built.write_bytes(damaged)
    monkeypatch.setattr(library.platformdirs, "user_cache_path", lambda _: tmp_path / "other")
    assert reloaded() and built.read_bytes() != damaged


def test_a_failed_allocation_is_a_memory_error(cache):
    with pytest.raises(MemoryError):
        conv2d(torch.ones(2, 16, 8, 8).to(memory_format=torch.channels_last), torch.ones(16, 16, 3, 3), padding=1)


@pytest.mark.parametrize("compiler", ["no-such-compiler", "false", "cc -no-such-flag", "'cc"])
def test_without_a_compiler_torch_does_the_work(cache, calls, monkeypatch, caplog, compiler):
    monkeypatch.setenv("CC", compiler)
    x, weight = torch.randn(2, 16, 8, 8).to(memory_format=torch.channels_last), torch.randn(16, 16, 3, 3)
    with caplog.at_level(logging.INFO):
        assert torch.equal(conv2d(x, weight, padding=1), torch.conv2d(x, weight, padding=1))
    assert "could not be built" in caplog.text
    assert not calls and not list(cache.glob("*"))


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc")
@pytest.mark.parametrize("tuned", [False, True])
def test_freed_memory_is_kept_unless_the_user_has_tuned_that(tuned):
    program = """
import resource, runpy, sys
runpy.run_path(sys.argv[1])["keep_freed_memory"]()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    blocks = [b"x" * 2**20 for _ in range(32)]
    del blocks
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""
    environment = {"MALLOC_TRIM_THRESHOLD_": "0"} if tuned else {}
    faults = int(subprocess.check_output([sys.executable, "-c", program, heap.__file__], env=environment))
    assert (faults > 1000) == tuned
