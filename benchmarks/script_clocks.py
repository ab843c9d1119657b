"""Is a script's FPS that of its own clock? The scripts are the tests' own, with 40 ms of work."""

import json

from harness import HERE, Targets, scratch

import scalebench

SCRIPTS = HERE.parent / "tests" / "fixtures" / "scripts"
WARMUP, STEPS = 4, 40
PLAIN = "plain.py --clock FOLDER --step-ms 40"
# The command, and the samples in one update at two ranks.
CASES = {
    "DDP, with logging and validation": (
        f"{PLAIN} --log-ms 20 --validate-every 9 --validate-ms 9",
        8,
    ),
    "DDP, accumulating": (f"{PLAIN} --accumulate 2 --with no-sync", 16),
    "FSDP": (f"{PLAIN} --with fsdp", 8),
    "mp.spawn": (f"{PLAIN} --spawn {{gpus}}", 8),
    "Accelerate": ("frameworks.py accelerate 4 20 FOLDER", 16),
    "Hugging Face Trainer": ("frameworks.py trainer 4 20 FOLDER", 16),
    "Lightning": ("frameworks.py lightning 4 20 FOLDER", 16),
}


def main() -> None:
    targets = Targets()
    with scalebench.Agent() as agent:
        for name, (line, samples) in CASES.items():
            with scratch() as folder:
                file, *arguments = (word.replace("FOLDER", str(folder)) for word in line.split())
                report = scalebench.run(
                    [str(SCRIPTS / file), *arguments],
                    gpus=2,
                    device="cpu",
                    steps=STEPS,
                    warmup=WARMUP,
                    repeats=1,
                    out=folder / "run",
                    agent=agent,
                )
                ends_s = [json.loads(row)[0] for row in (folder / "2-0").read_text().splitlines()]
            # The script is stopped inside its last update, so its own clock has one fewer.
            own_fps = samples * (len(ends_s) - WARMUP) / (ends_s[-1] - ends_s[WARMUP - 1])
            ratio = report.points[0].fps / own_fps
            targets.check(name, f"{ratio:.3f} of the script's own FPS", abs(ratio - 1) <= 0.03)
    targets.exit()


if __name__ == "__main__":
    main()
