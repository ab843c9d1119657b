"""Runs `scalebench verify` on every built-in model, at four ranks. Each has a minute."""

import json
import subprocess
import time

from harness import SCALEBENCH, Targets, scratch

from scalebench.workloads.catalog import BUILTINS


def main() -> None:
    targets = Targets()
    for name in BUILTINS:
        with scratch() as out:
            began_s = time.monotonic()
            command = [*SCALEBENCH, "verify", name, "--gpus=4", "--device=cpu", "--json"]
            done = subprocess.run([*command, f"--out={out}"], capture_output=True, check=False)
            wall_s, result = time.monotonic() - began_s, json.loads(done.stdout)
        targets.check(name, f"{result['status']} in {wall_s:.0f} s", wall_s < 60)
        for check in result["checks"]:
            if check["outcome"] != "pass" or check["name"] == "gradients":
                print(
                    f"        {check['name']}, {check['outcome']}: {check['message']}", flush=True
                )
    targets.exit()


if __name__ == "__main__":
    main()
