"""Scores the link model and the allowance on published runs, with each model family left out.

python benchmarks/allowance.py SCALING.csv

A row is one size of a series, and every series has a row for one device. The table is other
people's data, and is not in this repository.
"""

import csv
import math
import sys

import numpy as np
from harness import Targets
from scipy.optimize import least_squares

from scalebench.link_model import PRESETS, Network, allowance
from scalebench.link_model.allowance import PER_DOUBLING

BUCKET_BYTES = 25 << 20
BACKWARD = 2 / 3
NEAREST_PRESET = {"pcie-t4": "pcie3", "nvswitch-v100": "nvlink-v100"}


def exposed_s(row: dict[str, str], pass_s: float) -> float:
    """What `--emulate` would measure if buckets came ready evenly through backward."""
    devices = int(row["devices"])
    network = Network(PRESETS[NEAREST_PRESET.get(row["link"], row["link"])], per_node=devices)
    size = float(row["parameters"]) * float(row["grad_bytes_per_param"])
    buckets, backward_s, done_s = math.ceil(size / BUCKET_BYTES), BACKWARD * pass_s, 0.0
    for bucket in range(1, buckets + 1):
        done_s = max(done_s, backward_s * bucket / buckets)
        done_s += network.seconds("all_reduce", size / buckets, devices)
    return done_s - backward_s


def main() -> None:
    with open(sys.argv[1]) as file:
        rows = [row for row in csv.DictReader(file) if row["nodes"] == "1"]
    alone = {row["series"]: float(row["samples_per_s"]) for row in rows if row["devices"] == "1"}
    rows = [row for row in rows if row["devices"] != "1"]

    def column(name: str) -> np.ndarray:
        return np.array([float(row[name]) for row in rows])

    devices, passes = column("devices"), column("passes_per_reduce")
    pass_s = column("batch_per_device") / np.array([alone[row["series"]] for row in rows])
    true_s = passes * column("batch_per_device") * devices / column("samples_per_s")
    emulated_s = passes * pass_s + np.array(list(map(exposed_s, rows, pass_s)))
    per_share_s = passes * pass_s * np.log2(devices)

    def fitted(chosen: np.ndarray) -> float:
        misfit = lambda share: np.log((emulated_s + share * per_share_s) / true_s)[chosen]  # noqa: E731
        return float(least_squares(misfit, [0.01]).x[0])

    families = np.array([row["family"] for row in rows])
    shares = np.array([fitted(families != family) for family in families])
    median, high = np.percentile(abs(true_s / (emulated_s + shares * per_share_s) - 1), [50, 90])
    targets = Targets()
    targets.check(f"median error on {len(rows)} points", f"{median:.1%}", median < 0.044)
    targets.check("90th percentile", f"{high:.1%}", high < 0.146)
    whole = fitted(np.full(len(rows), True))
    targets.check("the share in use is the fit", f"{whole:.4f}", round(whole, 3) == PER_DOUBLING)
    needed = (true_s - emulated_s) / (passes * pass_s)
    ranges = [allowance(int(count)) for count in devices]
    held = np.mean([r.low <= each <= r.high for r, each in zip(ranges, needed, strict=True)])
    print(f"The allowance's range holds {held:.0%} of the points that it was drawn from.")
    targets.exit()


if __name__ == "__main__":
    main()
