"""Whether one device ran the plain model or a wrapped one."""

import pytest

import scalebench
from scalebench.settings.job import Job
from tests.doubles.runs import built, launch, report_of


@pytest.mark.parametrize(
    ("job", "recorded", "wrappers", "said"),
    [
        (Job("built-in", "tiny"), None, ["none", "DDP"], "ran the plain model"),
        (Job("script", "train.py"), "DDP", ["DDP", "DDP"], "inside DDP"),
        (Job("script", "train.py"), None, [None, None], None),
    ],
)
def test_the_report_says_what_one_device_ran(job, recorded, wrappers, said):
    launches = (launch(n, {"real": 0.1}, built=built(wrapper=recorded)) for n in (1, 2))
    report = report_of(*launches, job=job)
    assert [point["wrapper"] for point in report.to_dict()["points"]] == wrappers
    text = scalebench.to_markdown(report)
    assert said in text if said else "One device ran" not in text
