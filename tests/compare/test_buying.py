"""Which run is faster and which is cheaper, from tables whose right answers are known."""

import pytest

# FPS at 1 and 8 devices. Launches lie 1% to either side.
RATES = {"A": (100, 640), "B": (200, 1500), "C": (201, 1505), "D": (50, 440)}


@pytest.fixture
def compare(cli, tmp_path):
    for name, rates in RATES.items():
        sizes = zip((1, 8), rates, strict=True)
        rows = [f"{n},{fps * luck}" for n, fps in sizes for luck in (0.99, 1, 1.01)]
        (tmp_path / "t.csv").write_text("\n".join(["gpus,total fps", *rows]))
        cli("import", "t.csv", "--out", f"runs/{name}")
    return lambda names, *flags: cli("compare", *(f"runs/{name}" for name in names), *flags)


def test_the_faster_run_need_not_be_the_cheaper(compare):
    said = compare("BA", "--price", "7.2,1.8", "--same-work").said
    assert "A has 0.43 times the FPS of B" in said and "it is slower" in said
    assert "A is cheaper: a million samples cost 5.00 on A at 1 device, and 10.0 on B" in said
    assert "2.00 times as much (1.96 to 2.05)" in said
    assert "no difference in cost" in compare("AB", "--price", "1,2.01", "--same-work").said
    unvouched = compare("BA", "--price", "7.2,1.8").said
    assert "cheaper" not in unvouched and "--same-work" in unvouched


def test_a_decimal_comma_does_not_become_two_prices(compare):
    refused = compare("AB", "--price", "1,80", "--same-work")
    assert refused.code == 2 and "Write 1.80 for one" in refused.said
    assert "A is cheaper" in compare("AB", "--price", "1", "--price", "80", "--same-work").said


def test_several_runs_give_one_ranking(compare):
    flags = ["--price", "1,3,3,0.5", "--same-work"]
    answer = compare("ABCD", *flags, "--json").json

    def places(name):
        return [("ABCD"[each["run"]], each["place"], each["devices"]) for each in answer[name]]

    assert places("by_speed") == [("C", 1, 8), ("B", 1, 8), ("A", 3, 8), ("D", 4, 8)]
    assert places("by_cost") == [("D", 1, 8), ("A", 2, 1), ("C", 3, 1), ("B", 3, 1)]
    assert "at 8 devices: C and B (no difference); then A; then D." in compare("ABCD", *flags).said


def test_a_prediction_has_a_price(compare, cli):
    (point,) = cli("predict", "runs/A", "--gpus", 16, "--price", 3.6, "--json").json["points"]
    assert point["cost_per_million"] == pytest.approx(16_000 / point["fps"])
    assert point["cost_interval"][0] < point["cost_per_million"] < point["cost_interval"][1]
    assert "cost 10.0 at 1 device" in cli("predict", "runs/A", "--price", 3.6).said
    assert cli("predict", "runs/A", "--price", "free").code == 2
