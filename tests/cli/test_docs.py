import re

import pytest

from tests.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(), re.S)


def test_the_workload_example_runs(sweep, tmp_path):
    (tmp_path / "my_model.py").write_text(blocks("workloads.md", "python")[0])
    assert sweep(tmp_path / "my_model.py").status == "ok"


def test_the_python_example_runs(cli, capsys):
    exec(blocks("python.md", "python")[0], {})
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == ["1", "2"]


def test_ci_calls_the_readmes_test_command():
    (command,) = (line for line in PAGES[0].read_text().splitlines() if line.endswith("pytest"))
    assert command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []
