"""--min-linearity where a size has a single launch."""

import math
import random
from collections import Counter

import pytest
from msgspec.structs import replace

from scalebench.analysis.gate import with_gate
from tests.doubles.runs import launch, report_of


def gate(steps_at_two, baseline_launches=1):
    ones = [launch(1, {"real": 0.1}, repeat=repeat) for repeat in range(baseline_launches)]
    report = report_of(*ones, launch(2, {"real": steps_at_two}))
    # Or the launches that two devices lack would make it an unfinished run.
    return with_gate(replace(report, repeats=1), 0.9).gate


@pytest.mark.parametrize(
    ("linearity", "verdict"),
    [(0.97, "pass"), (0.92, "inconclusive"), (0.88, "inconclusive"), (0.8, "fail")],
)
def test_even_steady_steps_leave_room_for_the_luck_of_a_launch(linearity, verdict):
    judged = gate(0.1 / linearity)
    assert judged.verdict == verdict and "noise of a single launch" in judged.message
    assert judged.message.startswith("The limit is a linearity of 90%. 2 devices kept")
    assert ("--repeats" in judged.message) == (verdict == "inconclusive")


def test_a_launch_whose_speed_wanders_has_more_noise():
    assert gate(lambda _, step: 0.1 if step < 6 else 0.15).verdict == "inconclusive"
    assert gate(lambda _, step: 0.2 if step < 6 else 0.3).verdict == "fail"


def test_a_size_with_several_launches_brings_its_own_interval():
    assert [gate(0.1 / 0.945, n).verdict for n in (1, 3)] == ["inconclusive", "pass"]


def test_a_job_at_the_limit_is_rarely_decided():
    draw = random.Random(0).gauss

    def correlated(devices, step_s):
        luck, wander = draw(0, 0.02), [draw(0, 0.05)]
        for _ in range(19):
            wander.append(0.7 * wander[-1] + draw(0, 0.035))
        steps = {"real": lambda _, step: step_s * math.exp(luck + wander[step])}
        return launch(devices, steps, steps=20)

    reports = (report_of(correlated(1, 0.09), correlated(2, 0.1)) for _ in range(60))
    assert Counter(with_gate(report, 0.9).gate.verdict for report in reports)["inconclusive"] >= 54
