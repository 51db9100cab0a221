import pytest

from gene_nas.errors import UserError
from gene_nas.evaluation.table import read_accuracies
from search_spaces import NasBench201

SPACE = NasBench201()


def read(tmp_path, content):
    (tmp_path / "truth.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return read_accuracies(tmp_path / "truth.csv", ["cifar10_test"], SPACE)[1]


@pytest.mark.parametrize(
    "text",
    [
        "index,cifar10_test\n3,91.5\n5,NaN\n7,80\n",
        "index,cifar10_test\n3,0.915\nindex,cifar10_test\n7,0.8\n",
        "\ufeffIndex;CIFAR10 Test\r\n3;91,5\r\n;\r\n7;80\r\n",
        "My table, 2026\n\nnote\tINDEX\tcifar10-test\n\t3.0\t91.5%\nx\t7\t 80 \n\t9\t\n",
        "index,cifar10_test,note\n3,91.5,café\n7,80,\n".encode("cp1252"),
        f"index,architecture,cifar10_test\n0,{SPACE.arch(3)},91.5\n1,{SPACE.arch(7)},80",
        f'arch, cifar10_test\n{SPACE.arch(3)}, "91.5"\n{SPACE.arch(7)},80\n{SPACE.arch(7)},80',
    ],
)
def test_a_table_as_people_save_it(tmp_path, text):
    assert read(tmp_path, text) == {3: 91.5, 7: 80.0}


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "no header row"),
        ("index,other\n3,91", "no column cifar10_test"),
        ("index,cifar10_test\n3,91,5", "line 2: it has more values"),
        ("index,cifar10_test\n3,inf", "line 2: the accuracy 'inf'"),
        ("index,cifar10_test\n3,91\n3,92", "line 3: cell 3 already"),
        ("index,arch_idx,cifar10_test\n0,77,91", "column arch_idx holds another cell than its index 0"),
        ("index,Model ID,cifar10_test\n0,77,91", "column model_id holds another cell"),
        ("index,cifar10_test\n20000,91", "out of range"),
        ("index;cifar10_test\n1.000;91", "not a plain whole number"),
        ('index,cifar10_test,note\n3,91,"open\n7,80,', "line 2: a quote is never closed"),
        ("index,Index,cifar10_test\n3,4,91", "more than one column index"),
        ("index,cifar10_test\n3,92.99\n7,0.93", "line 3: the accuracy 0.93 is a fraction among percentages"),
        ("index,cifar10_test\n7,0.83\n3,92.99", "line 2: the accuracy 0.83 is a fraction"),
        ("index,cifar10_test\n3,1\n7,0.8", "give percentages"),
        ("index,cifar10_test\n3,91".encode("utf-16"), "not UTF-8"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)
