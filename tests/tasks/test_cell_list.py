import pytest

from gene_nas.errors import UserError
from gene_nas.search.cell_list import listed_cells
from search_spaces import NamedModels, NasBench201

SPACE = NasBench201()
SEVEN, THREE = SPACE.arch(7), SPACE.arch(3)


def read(tmp_path, content, space=SPACE):
    (tmp_path / "cells").write_bytes(content if isinstance(content, bytes) else content.encode())
    return listed_cells(tmp_path / "cells", space)


@pytest.mark.parametrize(
    "content",
    [
        "7\n3\n7",
        f"\ufeff# mine\r\n {SEVEN} \r\n\r\n3.0\r\n",
        f'"{SEVEN}";;\r;;\r"{THREE}";;\r',
        f"Arch\n{SEVEN}\n{THREE}\n",
        '"INDEX"\n 7\n# 5\n"3"\n',
        f'\ufeffsep=;\r\nNote; ARCH \r\n"a; b\nc"; "{SEVEN}" \r\n;\r\n;{THREE};\r\n',
        'index;note\n7;"a,"\n3;sorted, index\n',
        f",index,arch\n0,7,{SEVEN}\n1,3,\n",
        f"Index,Architecture,accuracy\n0,{SEVEN},91\n1,{THREE},92\n",
        f"index,model,parent\n0,{SEVEN},{THREE}\n1,{THREE},\n",
        "index,cell\n0,7\n1,3\n",
        "index,arch_id\n0,7\n1,3\n",
        f"index,name,string\n7,mine,{SEVEN}\n3,yours,{THREE}\n",
        "index\tnote\n7\tcafé\n3\t\n".encode("cp1252"),
    ],
)
def test_a_list_as_people_save_it(tmp_path, content):
    assert read(tmp_path, content) == (7, 3)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("\n", "lists no cell"),
        ("arch,note\n", "lists no cell"),
        ("7\n\n15625", "line 3: index 15625 is out of range"),
        ("7\n-1", "line 2: index -1 is out of range"),
        (f"7\n{THREE[:-3]}", "line 2: malformed cell"),
        ("7\n#N/A", "line 2: malformed cell"),
        ("index\n#REF!", "line 2: the index '#REF!'"),
        ("1.234", "line 1: the index '1.234' is not a plain whole number"),
        ("7,3", "line 1: '7,3' is not one cell"),
        ("7,0", "line 1: '7,0' is not one cell"),
        ("cell;note\n7;good", "line 1: .* with a column arch or index"),
        ('note,index\n"two\nlines",7\nlost,\n', "line 4: it has neither"),
        (f"index,spec\n0,{SEVEN}", "line 2: its column spec holds another cell than its index 0"),
        (f"index,architecture\n0,{SEVEN}\n1,", "line 3: a row has only an index"),
        ("index,architecture\n0,conv-pool", "line 2: malformed cell"),
        ("index\n7,3", "line 2: the index '7,3' is not a plain whole number"),
        ("index,note\n7,a,b", "line 2: it has more values"),
        ('index,note\n7,"open\n3,', "line 2: a quote is never closed"),
        ("7".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_row_is_named_by_its_line(tmp_path, content, cause):
    with pytest.raises(UserError, match=cause):
        read(tmp_path, content)


def test_a_model_s_name_comes_before_an_index(tmp_path):
    space = NamedModels(dict.fromkeys(["wide, deep", "0", "50", "x'"]))
    assert read(tmp_path, "0\nwide, deep\n2\nx'", space) == (1, 0, 2, 3)
    assert listed_cells([0, "0"], space) == (0, 1)


def test_the_apostrophe_that_keeps_a_name_from_being_a_formula_is_no_part_of_it(tmp_path):
    space = NamedModels(dict.fromkeys(["+dropout", "-bn", "a;=b", "@2", "'tis"]))
    assert read(tmp_path, "run,index,arch\nr,0,'+dropout\nr,1,'-bn\nr,2,a;'=b\nr,3,'@2\nr,4,'tis", space) == (
        0,
        1,
        2,
        3,
        4,
    )
    assert read(tmp_path, "'-bn\n+dropout\na;'=b", space) == (1, 0, 2)
