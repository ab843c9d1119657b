import pytest
from hypothesis import given
from hypothesis import strategies as st

import scalebench
from scalebench.text.decoding import decode
from tests.doubles.logs import nccl_test

pytestmark = pytest.mark.quick

SYMBOLS = ["", "#\n", "\x1b[1;32m0.5\x1b[0m\n", " 50%|███▌  | 5/10\n", "done 🚀\n", "RésNet,1\n"]
SAVED = [
    *((text, encoding) for text in SYMBOLS for encoding in ("utf-8", "utf-8-sig", "utf-16")),
    ("data: /home/josé/données\n", "cp1252"),
    ("data: /home/josé\n", "utf-16-le"),
    ("gpus: 1,4\n", "utf-16-be"),
    ("data: /数据/训练集\n", "gbk"),
]


@pytest.mark.parametrize(("text", "encoding"), SAVED)
def test_text_comes_back_however_it_was_saved(text, encoding):
    assert decode(text.replace("\n", "\r\n").encode(encoding)) == text


@given(st.text(st.characters(codec="utf-8", exclude_characters="\x00\r\ufeff")))
def test_valid_utf8_is_never_taken_for_a_code_page(rest):
    assert decode(f"a{rest}".encode()) == f"a{rest}"


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
def test_a_chinese_table_needs_no_bom(tmp_path, encoding):
    (tmp_path / "t.csv").write_text("卡数,总吞吐量\n1,800\n8,6000\n", encoding)
    report = scalebench.import_files(tmp_path / "t.csv", out=tmp_path / "run")
    assert [point.fps for point in report.points] == pytest.approx([800, 6000])


@pytest.mark.parametrize(("ranks", "is_evident"), [(2, False), (4, True), (512, False)])
def test_an_nccl_excerpt_gives_its_ranks_only_if_one_count_fits(tmp_path, ranks, is_evident):
    lines = nccl_test(ranks=ranks).splitlines()
    tagged = [f"[1,0]<stdout>:{line}\n" for line in lines if "Rank" not in line]
    (tmp_path / "a.log").write_text("".join(tagged))
    if is_evident:
        report = scalebench.import_files(tmp_path / "a.log", out=tmp_path / "run")
        assert report.rows[-1].devices == ranks
    else:
        with pytest.raises(scalebench.UsageError, match="does not list its ranks"):
            scalebench.import_files(tmp_path / "a.log", out=tmp_path / "run")
