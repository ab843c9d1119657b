import csv
import re

import pytest

import scalebench


@pytest.mark.parametrize(
    ("header", "unit"), [("tokens/s", "tokens"), ("throughput (TFLOP/s)", "tflops")]
)
def test_no_format_calls_another_unit_samples(cli, tmp_path, header, unit):
    (tmp_path / "both.csv").write_text(f"gpus,total {header}\n1,1000\n8,7000\n")
    (tmp_path / "one.csv").write_text(f"gpus,total {header}\n8,6000\n")
    texts = [cli("import", f"{name}.csv", "--out", name).said for name in ("both", "one")]
    for name in ("both", "one"):
        texts.append(scalebench.to_markdown(scalebench.load(name)))
        texts.append((tmp_path / name / "report.html").read_text())
    compare = ["compare", "both", "one", "--price", "2"]
    texts += [cli(*compare).said, cli(*compare, "--markdown", "--html", "both.html").out]
    texts.append((tmp_path / "both.html").read_text())
    for text in texts:
        assert f"{unit} per second" in text and not re.search("sample", text, re.IGNORECASE)
    rows = csv.DictReader(cli("report", "both", "--csv-sizes").out.splitlines())
    assert [row["fps_unit"] for row in rows] == [f"{unit}/s"] * 2
