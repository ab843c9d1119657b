"""Predicts 4 and 8 ranks from 1 and 2, and then measures them; or, given a table, its last sizes.

python benchmarks/predictions.py              the link-bound case needs root and iproute2
python benchmarks/predictions.py TABLE.csv
"""

import csv
import statistics
import sys
from pathlib import Path

from harness import PLANTED, SCALEBENCH, Targets, scratch, timed

import scalebench
from tests.doubles import network

CASES = {
    "slow reader in each rank": "step=150 read=250",
    "shared disk, saturated at 2": "step=150 disk=120",
    "shared disk that saturates only at 4": "step=200 disk=70",
    "one slow rank": "step=200 slow=100 slow_rank=1",
    "unequal batches": "step=150 lengths=150",
    "a delay in the all-reduce": "step=200 link=100",
    "a 100 Mbit/s link that all share": "step=200 gradient_mb=1",
}


def planted(targets: Targets, folder: Path, name: str, prefix: list[str]) -> None:
    (folder / "disk").touch()
    flags = [word for pair in CASES[name].split() for word in ("--set", pair)]
    flags += ["--data", str(folder / "disk"), "--workers", "1", "--device", "cpu", "--repeats", "1"]
    flags += ["--steps", "40" if "lengths" in CASES[name] else "12", "--warmup", "4"]
    for out, more in (("small", ["1,2"]), ("large", ["4,8", "--no-explain"])):
        words = ["run", str(PLANTED), *flags, "--out", str(folder / out), "--gpus", *more]
        timed([*prefix, *SCALEBENCH, *words])
    truths = scalebench.load(folder / "large").points
    estimates = scalebench.predict(folder / "small", gpus=[4, 8]).points
    errors = [each.fps / truth.fps - 1 for each, truth in zip(estimates, truths, strict=True)]
    figure = f"{errors[0]:+.1%} at 4, {errors[1]:+.1%} at 8; the limit is {estimates[1].limit}"
    targets.check(name, figure, max(map(abs, errors)) <= 0.1)


def published(targets: Targets, folder: Path, table: str) -> None:
    errors, held, widths = [], [], []
    for number, series in enumerate(scalebench.import_files(table, out=folder / "all").runs):
        *known, last = series.points
        with (folder / "known.csv").open("w") as file:
            rows = [(point.devices, point.nodes, point.fps) for point in known]
            csv.writer(file).writerows([("devices", "nodes", "total fps"), *rows])
        run = scalebench.import_files(folder / "known.csv", out=folder / str(number))
        (estimate,) = scalebench.predict(run.folder, gpus=last.devices).points
        low, high = estimate.fps_interval
        errors.append(abs(estimate.fps / last.fps - 1))
        widths.append(max(1 - low / estimate.fps, high / estimate.fps - 1))
        held.append(low <= last.fps <= high and widths[-1] <= 0.2)
    median = statistics.median(errors)
    targets.check("median error", f"{median:.1%}; the worst is {max(errors):.1%}", median < 0.05)
    figure = f"{sum(held)} of {len(held)}; the widest reaches {max(widths):.0%} to one side"
    targets.check("ranges within 20% that hold the truth", figure, sum(held) >= 0.75 * len(held))


def main() -> None:
    targets = Targets()
    for table in sys.argv[1:]:
        with scratch() as folder:
            published(targets, folder, table)
    for name in () if sys.argv[1:] else CASES:
        with scratch() as folder:
            if "Mbit" not in name:
                planted(targets, folder, name, [])
            elif reason := network.why_not():
                targets.check(name, f"not run: {reason}", False)
            else:
                with network.namespace() as host:
                    network.limit(host, "lo", 100)
                    planted(targets, folder, name, host)
    targets.exit()


if __name__ == "__main__":
    main()
