import sys

import pytest

from gene_nas.errors import UserError
from gene_nas.planning.data import find_data
from gene_nas.planning.spaces import find_space
from search_spaces import NatsSize

CLASS = "from search_spaces import NatsSize\nclass Mine(NatsSize):\n    pass\n"


@pytest.fixture
def find(tmp_path, monkeypatch):
    def find(given, text="", file="zoo.py"):
        (tmp_path / file).parent.mkdir(exist_ok=True)
        (tmp_path / file).write_text(text, encoding="utf-8")
        return find_space(given).definition

    monkeypatch.chdir(tmp_path)
    yield find
    for name in ("zoo", "park", "park.zoo"):
        sys.modules.pop(name, None)


@pytest.mark.parametrize(
    ("given", "text", "file"),
    [
        ("zoo.py", "\ufeffSIZES = {'x': 1}\nNETS = {'a': print}", "zoo.py"),
        ("zoo.py", "OTHER = {'b': print}\nSPACE = {'a': print}", "zoo.py"),
        ("my nets/zoo.py:two", "one, two = {'b': print}, {'a': print}", "my nets/zoo.py"),
        ("park.zoo:make", "def make():\n    return {'a': print}", "park/zoo.py"),
        ("zoo", "NETS = {'a': print}", "zoo.py"),
    ],
)
def test_a_mapping_is_found(find, given, text, file):
    assert find(given, text, file) == {"a": print}


@pytest.mark.parametrize("text", [CLASS, CLASS + "mine = Mine()"])
def test_a_space_or_its_class_is_found(find, text):
    assert type(find("zoo.py", text)).__name__ == "Mine"


def test_an_edited_file_is_read_again(find):
    assert [list(find("zoo.py", f"NETS = {{'{name}': print}}")) for name in "ab"] == [["a"], ["b"]]


@pytest.mark.parametrize("given", ["NATS-size", NatsSize(), NatsSize, "search_spaces:NatsSize"])
def test_a_built_in_space_has_one_name(given):
    assert find_space(given).name == "nats-size"


@pytest.mark.parametrize(
    ("given", "text", "cause"),
    [
        ("other.py", "", "other.py does not exist"),
        ("nowhere.zoo:nets", "", "unknown space 'nowhere.zoo'"),
        ("zoo:nets", "import nowhere", "zoo.py, line 1: ModuleNotFoundError"),
        ("zoo.py", "\n1 / 0", "zoo.py, line 2: ZeroDivisionError"),
        ("zoo.py", "raise SystemExit(2)", "SystemExit"),
        ("zoo.py", "def", "SyntaxError"),
        ("zoo.py", "", "has no space"),
        ("zoo.py", "a = b = {'x': print}", r"several spaces \(a, b\)"),
        ("zoo.py:nets", "NETS = {'x': print}", "no 'nets': it has NETS"),
        ("zoo.py:nets", "nets = {}", "is empty"),
        ("zoo.py:nets", "nets = [1]", "lacks arch, build"),
        ("zoo.py:nets", "nets = {3: print}", "the name 3"),
        ("zoo.py:nets", "from torch import nn\nnets = {'x': nn.ReLU()}", "'x' in zoo.py:nets is a ReLU"),
    ],
)
def test_a_mistake_is_named(find, given, text, cause):
    with pytest.raises(UserError, match=cause):
        find(given, text)


def test_a_file_does_not_replace_a_library(find):
    with pytest.raises(UserError, match="rename it"):
        find("torch.py", file="torch.py")


def test_a_function_called_task_is_found_without_its_name(tmp_path):
    text = "import torch\nfrom gene_nas import Task\ndef task():\n    return Task((torch.eye(3), torch.arange(3)))"
    (tmp_path / "rows.py").write_text(text)
    assert find_data(str(tmp_path / "rows.py"), None).task.outputs == 3
