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
from servers import Lab

CHECKS = ["pace", "mt-bench", "kills"]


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
        first = lab.vllm(0, "--max-model-len=2048")
        if "mt-bench" in chosen:
            has_fp8 = "avx512" in Path("/proc/cpuinfo").read_text()
            if not has_fp8:
                print("This CPU lacks AVX-512, which an FP8 cache needs, so both replicas are BF16.")
            second = lab.vllm(1, "--max-model-len=8192", f"--kv-cache-dtype={'fp8' if has_fp8 else 'auto'}")
            mt_bench.check(lab, [first, second], questions=80 if args.full else 8)
            second.kill()
        if "kills" in chosen:
            kills.check(lab, [first, lab.vllm(1, "--max-model-len=2048")], kills=10 if args.full else 1)


if __name__ == "__main__":
    main()
