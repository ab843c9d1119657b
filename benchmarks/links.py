"""`comm` and `run` across a 100 Mbit/s link between two network namespaces. It needs root."""

import json
import subprocess
from typing import Any

from harness import PLANTED, SCALEBENCH, Targets, scratch

from tests.doubles import network

MBIT = 100


def on_both(hosts: list[list[str]], *arguments: object) -> Any:
    with scratch() as folder:
        flags = ["--nnodes", 2, "--master-addr", network.ADDRESSES[0], "--out", folder / "run"]
        words = [*SCALEBENCH, *map(str, (*arguments, *flags)), "--device", "cpu", "--json"]
        nodes = [
            subprocess.Popen(
                [*host, *words, "--node-rank", str(rank)],
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
            )
            for rank, host in enumerate(hosts)
        ]
        first, _ = (node.communicate()[0] for node in nodes)
        return json.loads(first)


def main() -> None:
    if reason := network.why_not():
        raise SystemExit(reason)
    targets = Targets()
    with network.two_hosts(MBIT) as hosts:
        rows = on_both(hosts, "comm", "--gpus", 2, "--collectives", "all_reduce,broadcast")["rows"]
        for row in {row["collective"]: row for row in rows}.values():
            share = row["busbw_gb_s"] * 8000 / MBIT
            targets.check(
                f"{row['collective']} busbw over the line rate", f"{share:.3f}", 0.9 <= share <= 1.1
            )
        planted = [PLANTED, "--set", "step=100", "--set", "gradient_mb=2"]
        report = on_both(hosts, "run", *planted, "--gpus", "1,2")
    first = report["findings"][0]
    targets.check("run across it", first["message"], first["id"] == "communication-bound")
    targets.exit()


if __name__ == "__main__":
    main()
