"""Checks the gateway against real servers. Start it with run.sh."""

import argparse
import contextlib
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

import conformance
import crowd
import events
import kills
import kv_replicas
import mt_bench
import pace
import pools
import quality
import scripts
import split
import turns
from servers import Lab

CHECKS = ["pace", "mt-bench", "quality", "turns", "events", "split", "kills", "pools", "conformance"]
NAMED_ONLY = ["crowd"]


def main() -> None:
    parser = argparse.ArgumentParser(prog="e2e/run.sh", description=__doc__)
    parser.add_argument("--full", action="store_true", help="80 questions, longer answers and 10 kills, not 8 and 1")
    parser.add_argument("--only", action="append", choices=CHECKS + NAMED_ONLY, help="run this check; repeatable")
    args = parser.parse_args()
    chosen = args.only or CHECKS
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped

    with contextlib.ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        lab = Lab(folder / "router", folder, cleanup)
        subprocess.run(["go", "build", "-o", lab.router, "./cmd/router"], cwd=Path(__file__).parents[1], check=True)
        if "pace" in chosen:
            pace.check(lab)
        if "crowd" in chosen:
            crowd.check(lab)
        if set(chosen) <= {"pace", "crowd"}:
            return
        flags = [f"--max-model-len={pools.SMALL}", *scripts.flags(folder)]
        if "mt-bench" in chosen and args.full:  # Its conversations need larger caches than the other checks have.
            roomy = [lab.vllm(slot, *flags) for slot in range(2)]
            mt_bench.check(lab, roomy, questions=80, output_tokens=256)
            for replica in roomy:
                replica.kill()
        count = 2 if {"mt-bench", "quality", "events", "split", "kills"} & set(chosen) else 1
        connected = {"events", "split"} & set(chosen)
        twins = [kv_replicas.start(lab, i, *flags) if connected else lab.vllm(i, *flags) for i in range(count)]
        if "mt-bench" in chosen and not args.full:
            mt_bench.check(lab, twins, questions=8, output_tokens=128)
        if "quality" in chosen:
            quality.check_twins(lab, twins[0], twins[1], args.full)
        if "turns" in chosen:
            turns.check(lab, twins, args.full)
        if "events" in chosen:
            events.check(lab, twins, args.full)
        if "split" in chosen:
            split.check(lab, twins, args.full)
        if "kills" in chosen:
            kills.check(lab, twins, kills=10 if args.full else 1)
        survivor = next(twin for twin in twins if twin.process.returncode is None)
        for twin in twins:
            if twin is not survivor:
                twin.kill()
        if "pools" in chosen:
            pools.check(lab, survivor, slot=1 - twins.index(survivor), full=args.full)
        if "conformance" in chosen:
            conformance.check(lab, survivor)


if __name__ == "__main__":
    main()
