from pathlib import Path

import openpyxl
import pytest

import scalebench
from scalebench import UsageError
from tests.doubles.logs import nccl_test


@pytest.fixture
def table(tmp_path):
    def run(text, encoding="utf-8", name="table.csv", **settings):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return scalebench.import_files(tmp_path / name, out=tmp_path / "run", **settings)

    return run


@pytest.mark.parametrize(
    "text",
    [
        "gpus,fps\n1,800.5\n8,6000",
        "Our results\n\n# GPUs;Total FPS;Speed-up\n1;800,5;1\n;;\n8;6.000;7,5\n",
        'num_gpus,images/s,notes\n1,800.5,ok\n8,"6,000",\nMeasured in May,,\n',
        "GPU count\tThroughput (img/s per GPU)\n1\t800,5\n8\t750\n",
        "卡数\uff0c吞吐量\uff08张/秒\uff09\n单卡\uff0c800.5\n8卡\uff0c6000\n",
        "config,samples/s\n1n1g,800.5\n2n4g,6 000\n",
        "nodes,gpus per node,fps\n1,1,800.5\n2,4,6k\n",
        "| Devices | FPS |\n|---|--:|\n| 1 | **800.5** |\n| 4 | OOM |\n| 8 | 6000 |\n",
        "GPUs   Images per second\n1      800.5\n8      6000\n",
        "rank,num_workers,num_gpus,fps\n1,4,1,800.5\n2,16,8,6000\nTotal,20,9,6800.5\n",
        "gpus,throughput (k samples/s)\n1,0.8005\n8,6\n",
        "gpus,speed\n1,800.5 img/s\n8,0.6万张/秒\n",
        "gpus,micro batch,grad accum,step time\n1,25,4,124922 us\n8,100,1,0.133333\n",
        "Setup,Results\ngpus,total fps\n1x V100,800.5\n8x V100,6000\n",
        "GPUs,1,8\nFPS,800.5,6000\n",
        "devices,step time (ms),batch size\n1,124.922,100\n8,133.333,100\n",
        "GPU,world_size,fps,fps/gpu\nA100,1,800.5,800.5\n,8,6000,750\n",
    ],
)
def test_tables_as_people_save_them(table, text):
    points = table(text, "gbk").points
    assert [(p.devices, p.fps) for p in points] == [
        (1, pytest.approx(800.5, rel=1e-5)),
        (8, pytest.approx(6000, rel=1e-5)),
    ]
    assert points[1].linearity_interval is None


@pytest.mark.parametrize(
    ("text", "settings"),
    [
        ("model,gpus,fps\na,1,10\n,2,18\nb,1,20\n,2,30\n", {}),
        ("gpus,a fps,b fps\n1,10,20\n2,18,30\n", {}),
        ("model,1 GPU,2 GPUs\na,10,18\nb,20,30\n", {"fps_is": "total"}),
        ("gpus,seq len,fps\n1,128,10\n2,128,18\n1,512,20\n2,512,30\n", {}),
        ("gpus,batch,fps\n1,8,10\n2,8,18\n1,16,20\n2,16,30\n", {}),
    ],
)
def test_several_series_become_several_runs(table, text, settings):
    runs = table(text, **settings).runs
    assert [run.points[1].linearity for run in runs] == pytest.approx([0.9, 0.75])
    assert scalebench.load(runs[1].folder).points[1].fps == pytest.approx(30)


def test_one_series_can_be_chosen_and_equal_rows_are_repeats(table):
    report = table("series,gpus,fps\n../a,1,10\n../a,1,11\n../a,2,20\nb,1,5\n", series="../a")
    assert report.points[0].launches == 2 and "repeats" in " ".join(report.notes)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("gpus,fps\n1,700\n8,690\n", "--fps-is"),
        ("gpus;total fps\n1;1.200\n8;9.000\n", "--decimal"),
        ("gpus,fps\n1,800\n8,6,000\n", "more cells than the header"),
        ("gpus,fps\n1,800\n2,1500\n8,-3\n", "'-3' under `fps` is no speed"),
        ("gpus,fps\n1,800\n2,1500\n2.5,900\n", "no device count"),
        ("gpus,step time\n1,250\n8,300\n", "milliseconds"),
        ("nodes,gpus,total fps\n1,8,780\n2,8,1500\n", "gpus per node"),
        ("gpus,total speed\n1,100 it/s\n8,700 it/s\n", "samples a second"),
        ("gpus,total time (s)\n1,800\n8,120\n", "samples a second"),
        ("name,age\nx,3\n", "gpus,total fps"),
        ("", "gpus,total fps"),
    ],
)
def test_doubt_is_an_error_that_names_the_remedy(table, tmp_path, text, said):
    with pytest.raises(UsageError) as error:
        table(text)
    assert said in str(error.value) and not (tmp_path / "run").exists()


def test_a_total_that_does_not_grow_looks_divided_twice(table):
    report = table("gpus,total fps\n1,709.9\n8,698.8\n")
    assert "as per-device it gives 98.4%" in report.findings[0].message


@pytest.mark.parametrize("name", ["all_reduce", "reduce_scatter", "broadcast"])
def test_nccl_tests_is_known_by_its_columns(table, name):
    report = table(nccl_test(name, named=False), name="out.txt")
    factor = {"all_reduce": 1.5, "reduce_scatter": 0.75, "broadcast": 1}[name]
    last = report.rows[-1]
    assert (last.collective, last.devices, report.sizes[0].nodes) == (name, 4, 2)
    assert last.busbw_gb_s == pytest.approx(10 * factor, rel=1e-3) and last.wrong == 0


def test_nccl_tests_that_look_alike_must_be_named_and_wrong_results_fail(table):
    with pytest.raises(UsageError, match="--collective all_gather or all_to_all"):
        table(nccl_test("all_gather", named=False))
    report = table(nccl_test("all_gather") + nccl_test("all_to_all", wrong=3))
    assert {row.collective for row in report.rows} == {"all_gather", "all_to_all"}
    assert report.status == "failed" and report.findings[0].id == "wrong-result"


def test_a_global_batch_taken_per_device_is_suspect(table):
    report = table("gpus,batch size,step time (s)\n1,256,0.8\n8,2048,0.85\n")
    assert report.findings[0].id == "suspect-scope"


def test_a_fixed_global_batch_saturates_in_a_prediction(table):
    rows = "".join(f"{n},256,{256 / (0.5 + 2 / n)}\n" for n in (1, 2, 4, 8))
    folder = table(f"gpus,global batch,total fps\n{rows}").folder
    assert scalebench.predict(folder, gpus=64).points[0].fps == pytest.approx(256 / (0.5 + 2 / 64))
    with pytest.raises(UsageError, match="too few samples"):
        scalebench.predict(folder, gpus=512)


@pytest.mark.parametrize(
    ("text", "names"),
    [
        ("FP32\ngpus,fps\n1,10\n2,18\n\nAMP\ngpus,fps\n1,20\n2,30\n", ["FP32", "AMP"]),
        ("gpus,fps\n1,10\n2,18\ngpus,fps\n1,20\n2,30\n", ["table 1", "table 2"]),
        ("gpus,fps\n1,10\n2,18\nimg/s,cards\n20,1\n30,2\n", ["table 1", "table 2"]),
        ("gpus,fps\nFP32,\n1,10\n2,18\nAMP,\n1,20\n2,30\n", ["FP32", "AMP"]),
        ("gpus,fps,,gpus,fps\n1,10,,2,30\n2,18,,1,20\n", ["table 1", "table 2"]),
        ("A\nGPUs,1,2\nFPS,10,18\nB\nGPUs,1,2\nFPS,20,30\n", ["A", "B"]),
        ("gpus,fps\n1x A100,10\n2 \u00d7 A100,18\nRTX 4090 x1,20\n2x RTX 4090,30\n", None),
        (
            "gpus;fps\n1;10,0 \u00b1 0,5\n2;18 +/- 1\n\ngpus;fps\n1;20\u00b13%\n2;30 (\u00b12)\n",
            None,
        ),
    ],
)
def test_tables_in_one_file_stay_apart(table, text, names):
    runs = table(text).runs
    assert [run.points[1].linearity for run in runs] == pytest.approx([0.9, 0.75])
    assert names in (None, [Path(run.folder).name.replace("-", " ") for run in runs])


def test_a_header_that_recurs_at_a_page_break_starts_no_table(table):
    assert len(table("gpus,fps\n1,10\n2,18\ngpus,fps\n4,30\n").points) == 3


def test_no_column_is_dropped(table):
    header, one, two = (",".join(map(f.format, range(300))) for f in ("m{} fps", "1{}0", "9{}0"))
    report = table(f"gpus,{header}\n1,{one}\n8,{two}\n", series="m299 fps")
    assert [point.fps for point in report.points] == pytest.approx([12990, 92990])


def test_a_workbook_gives_a_series_for_each_sheet_that_holds_a_table(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Read me"])
    for name, rates in (("a", (1.125, 2.025)), ("b", ("20 \u00b1 1", 30))):
        sheet = book.create_sheet(name)
        for row in ((), (None, "GPUs", "total fps"), (None, 1, rates[0]), (None, 2.0, rates[1])):
            sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    runs = scalebench.import_files(tmp_path / "t.xlsx", out=tmp_path / "run").runs
    assert [run.points[1].fps for run in runs] == pytest.approx([2.025, 30])
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(UsageError, match="no workbook"):
        scalebench.import_files(tmp_path / "t.xlsx", out=tmp_path / "other")


@pytest.mark.parametrize(("name", "factor"), [("sendrecv", 1), ("reduce", 1), ("scatter", 0.75)])
def test_collectives_that_only_nccl_tests_times(table, name, factor):
    named = {"collective": name} if name == "scatter" else {}
    last = table(nccl_test(name, named=False), name="out.txt", **named).rows[-1]
    assert (last.collective, last.busbw_gb_s) == (name, pytest.approx(10 * factor, rel=1e-3))
