"""Does the 95% interval on linearity hold the long-run value?

Each launch draws a speed of its own, as real ones do. The long-run value pools all the sweeps.
"""

import statistics

from harness import PLANTED, Targets, scratch

import scalebench

SWEEPS = 40


def main() -> None:
    targets = Targets()
    with scalebench.Agent() as agent, scratch() as folder:
        sweeps = [
            scalebench.run(
                PLANTED,
                gpus=[1, 2],
                device="cpu",
                options={"step": 30, "link": 8, "luck": 3},
                steps=10,
                warmup=3,
                explain=False,
                out=folder / str(number),
                agent=agent,
            ).points
            for number in range(SWEEPS)
        ]
    one_s, two_s = (statistics.mean(points[i].step_s for points in sweeps) for i in (0, 1))
    intervals = [points[1].linearity_interval for points in sweeps]
    held = sum(low <= one_s / two_s <= high for low, high in intervals)
    width = statistics.median(high - low for low, high in intervals)
    figure = f"{held} of {SWEEPS} (long-run {one_s / two_s:.1%}, median width {width:.1%})"
    targets.check("intervals that hold the long-run value", figure, held >= 0.9 * SWEEPS)
    targets.exit()


if __name__ == "__main__":
    main()
