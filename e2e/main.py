"""Checks the gateway against real servers. Start it with run.sh."""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import kills
import mt_bench
import pace
import pools
from servers import Lab

CHECKS = ["pace", "mt-bench", "kills", "pools"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="e2e/run.sh", description=__doc__)
    parser.add_argument("--full", action="store_true", help="all 80 questions and 10 kills, in place of 8 and 1")
    parser.add_argument("--only", action="append", choices=CHECKS, help="run this check; repeatable")
    args = parser.parse_args()
    chosen = args.only or CHECKS
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped

    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        lab = Lab(folder / "router", folder, cleanup)
        subprocess.run(["go", "build", "-o", lab.router, "./cmd/router"], cwd=Path(__file__).parents[1], check=True)
        if "pace" in chosen:
            pace.check(lab)
        if set(chosen) == {"pace"}:
            return
        twins = [lab.vllm(slot, f"--max-model-len={pools.SMALL}") for slot in range(2)]
        if "mt-bench" in chosen:
            mt_bench.check(lab, twins, questions=80 if args.full else 8)
        if "kills" in chosen:
            kills.check(lab, twins, kills=10 if args.full else 1)
        if "pools" in chosen:
            slot = 0 if twins[0].process.returncode is not None else 1
            twins.pop(slot).kill()
            pools.check(lab, twins[0], slot)


if __name__ == "__main__":
    main()
