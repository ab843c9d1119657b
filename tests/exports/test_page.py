import dataclasses
import html
import json
import re
import shutil
import subprocess

import pytest
from msgspec.structs import replace

from scalebench.analysis import curves
from scalebench.analysis.summary import summarise
from scalebench.api import exports
from scalebench.report.content import charts
from tests.doubles.runs import launch, run_of
from tests.doubles.saved import comparison, comparison_with_markup, logged, on_nodes, with_markup

CHROMIUM = next(filter(None, map(shutil.which, ("chromium", "chromium-browser"))), None)
OFFLINE = [
    *("--headless", "--no-sandbox", "--disable-gpu", "--no-first-run", "--no-pings"),
    *("--disable-background-networking", "--disable-component-update", "--disable-sync"),
    *("--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND"),
]
# The pages have no script, so a page around them does the looking.
LOOK = """<script>onload = () => document.body.textContent = JSON.stringify(
  [...document.querySelectorAll("iframe")].map(({contentDocument: page}) => ({
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    injected: page.querySelectorAll("#mine").length,
    fetched: page.defaultView.performance.getEntriesByType("resource").length,
    smallest_label: Math.min(...[...page.querySelectorAll("svg text")].map(
      text => text.getBoundingClientRect().height)),
    top: page.querySelector("section").innerText,
  })))</script>"""


def sections(page):
    return re.findall(r'<section id="(\w+)"', page)


@pytest.fixture(scope="module")
def page_of(tmp_path_factory):
    path = tmp_path_factory.mktemp("pages") / "page.html"

    def write(result, run=None):
        exports.write_page(result, run, path)
        return path.read_text()

    return write


@pytest.fixture(scope="module")
def no_steps(busy):
    return dataclasses.replace(busy, trials={})


@pytest.fixture(scope="module")
def whole(page_of, busy_report, busy):
    return page_of(busy_report, busy)


@pytest.fixture(scope="module")
def marked(page_of, busy_report, no_steps):
    return [page_of(with_markup(busy_report), no_steps), page_of(comparison_with_markup())]


def test_a_run_has_every_section_and_the_verdict_first(whole, busy_report):
    assert sections(whole) == [
        *("verdict", "scaling", "lost", "phases", "steps", "ranks", "hardware"),
        *("findings", "settings"),
    ]
    assert f"{busy_report.points[1].linearity:.1%} linearity" in whole.partition("</section>")[0]
    assert set(re.findall('aria-label="(.*?)"', whole)) >= {
        *("Throughput", "Linearity", "FPS per device", "Data wait", "Loss", "CPU"),
        *("GPU utilisation", "GPU memory", "GPU power", "GPU temperature"),
    }
    assert "began a new epoch" in whole


def test_it_refers_to_nothing_outside_itself(whole):
    assert not re.search(r"<script|<link|<img|https?:|@import|url\((?!#)", whole)
    ids = re.findall(r' id="(.*?)"', whole)
    assert len(ids) == len(set(ids))
    assert set(re.findall(r'(?:href="|url\()#([\w-]+)', whole)) <= set(ids)


def test_the_waterfall_steps_from_the_ideal_down_to_what_was_measured(whole, busy_report):
    found = re.findall(r"margin-left: ([\d.]+)%; width: ([\d.]+)%", whole)
    ideal, first, *_, measured = [(float(start), float(length)) for start, length in found]
    point = busy_report.points[1]
    assert ideal == (0, 100)
    assert first == pytest.approx((100 - first[1], 100 * point.lost["reader"]), abs=0.02)
    assert measured == pytest.approx((0, 100 * point.linearity), abs=0.02)


def test_a_thousand_ranks_fit_in_2_mb_and_the_slow_one_leads(page_of):
    def real(rank, step):
        return {"forward": 0.1 + rank % 7 / 1000 + 0.05 * (rank == 700), "data": rank % 5 / 1000}

    run = run_of(launch(1, {"real": real}), launch(1024, {"real": real}))
    page = page_of(summarise(run), run)
    assert len(page.encode()) < 2_000_000
    assert re.search(r"<span>rank (\d+)", page)[1] == "700"


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ({"fps": False}, ["verdict", "scaling", "phases", "settings"]),
        ({"table": True}, ["verdict", "scaling", "settings"]),
    ],
)
def test_an_import_leaves_out_what_it_lacks(page_of, busy_report, no_steps, kind, expected):
    page = page_of(logged(busy_report, **kind), no_steps)
    assert sections(page) == expected
    assert ('aria-label="Throughput"' in page) == kind.get("fps", True)
    assert not re.search(r"\b(None|nan|n/a)\b", page)


def test_a_run_that_measured_nothing_says_so(page_of):
    run = dataclasses.replace(run_of(launch(1, {"real": 0.1})), setup=None, trials={})
    page = page_of(summarise(run), run)
    assert "Nothing was measured." in page and "--resume" in page


def test_a_failed_baseline_gives_no_linearity_but_its_steps_so_far(page_of):
    broken = dataclasses.replace(launch(1, {"real": 0.1}, steps=1), ending=None)
    run = run_of(broken, launch(2, {"real": 0.1}, steps=1))
    page = page_of(summarise(run), run)
    assert "2 devices: 160 samples per second." in page and "1 device (unfinished)" in page
    assert "% linearity" not in page


def test_a_comparison_shows_differences_before_figures(page_of):
    page = page_of(comparison())
    assert sections(page) == ["verdict", "differences", "figures", "notes", "runs"]
    assert "Gate: regression" in page and "not like for like" in page and "0.87" in page
    bare = replace(comparison(), verdict=None, sizes=(), differences=(), notes=(), prices=None)
    assert sections(page_of(bare)) == ["verdict", "differences", "runs"]


def test_a_users_text_stays_text(marked):
    for page in marked:
        assert "<b id=mine>" not in page and "\x1b" not in page
        assert "&lt;b id=mine&gt;x&lt;/b&gt;" in page


@pytest.mark.skipif(CHROMIUM is None, reason="Chromium is not installed")
class TestInChromium:
    def browse(self, folder, page, *flags):
        (folder / "page.html").write_text(page)
        own = [f"--user-data-dir={folder / 'profile'}", *flags, (folder / "page.html").as_uri()]
        done = subprocess.run([CHROMIUM, *OFFLINE, *own], capture_output=True, timeout=120)
        assert done.returncode == 0, done.stderr
        return done.stdout.decode()

    def test_pages_fit_a_phone_and_a_desktop(self, tmp_path, whole, marked):
        frames = [
            f'<iframe width={width} srcdoc="{html.escape(page)}"></iframe>'
            for page in (whole, *marked)
            for width in (375, 1280)
        ]
        page = f"<meta charset=utf-8>{LOOK}<body>{''.join(frames)}"
        body = re.search("<body>(.*)</body>", self.browse(tmp_path, page, "--dump-dom"), re.S)
        seen = json.loads(html.unescape(body[1]))
        assert [(s["overflow"], s["injected"], s["fetched"]) for s in seen] == [(0, 0, 0)] * 6
        assert min(s["smallest_label"] for s in seen) >= 9
        assert seen[0]["top"].startswith("4 devices give")
        assert "Gate: fail <b id=mine>x</b>" in seen[2]["top"]

    def test_it_prints_on_a_few_sheets(self, tmp_path, whole):
        self.browse(tmp_path, whole, f"--print-to-pdf={tmp_path / 'page.pdf'}")
        sheets = re.findall(rb"/Type /Page\b", (tmp_path / "page.pdf").read_bytes())
        assert 2 <= len(sheets) <= 7


def test_every_nodes_telemetry_is_drawn_within_the_size_bound(page_of):
    run = on_nodes(128)
    found = curves.first_launch(run, 128, 240).readings
    assert [set(node["gpu_power_w"].values) for node in found] == [{100 + n} for n in range(128)]
    (power,) = charts.readings([curves.first_launch(run, 128, 240)]).charts
    assert set(power.lines[0].ys) >= set(range(100, 228))
    page = page_of(summarise(run), run)
    assert "Each node has a line" in page and len(page.encode()) < 300_000
