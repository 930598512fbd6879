"""Prints what router plan predicts beside what a real replica does. It needs one GPU, vLLM and router.

It calibrates a BF16 and an FP8 replica, and then loads the BF16 one alone: at three concurrencies, and with more
agents than its cache holds, without the gateway and with it. The exit code is 1 if a prediction at one of the three
concurrencies is off by more than 15% in throughput or 25% in median TPOT.
"""

import argparse
import contextlib
import json
import shlex
import signal
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from servers import HAS_AVX512, Lab, free_address, require

THROUGHPUT_LIMIT, TPOT_LIMIT = 0.15, 0.25
# A coding agent's context averages about half of the limit, so this many agents for each full context overfill a cache.
AGENTS_PER_CONTEXT = 4


@dataclass(frozen=True)
class Scale:
    """How much work suits a kind of machine."""

    concurrencies: Sequence[int]
    input_tokens: int
    output_tokens: int
    load_seconds: int
    agent_seconds: int
    calibration: Sequence[str]


GPU = Scale((4, 16, 64), 2000, 200, load_seconds=90, agent_seconds=360, calibration=())
CPU = Scale((1, 4, 12), 300, 48, load_seconds=48, agent_seconds=120, calibration=("--output-len=24", "--repeats=2"))


@dataclass(frozen=True)
class Row:
    load: str
    predicted: dict[str, Any]
    measured: dict[str, Any]

    def error(self, key: str) -> float:
        return float(self.predicted[key] / self.measured[key] - 1)

    def __str__(self) -> str:
        cells = [self.load]
        for key in ("output_throughput", "median_tpot_ms", "median_ttft_ms"):
            cells.append(f"{self.predicted[key]:.1f} / {self.measured[key]:.1f} ({self.error(key):+.0%})")
        hits = self.measured["cache_hit_rate"]
        cells.append(f"{self.predicted['cache_hit_rate']:.0%} / {'unknown' if hits is None else format(hits, '.0%')}")
        return f"| {' | '.join(cells)} |"


@dataclass(frozen=True)
class Experiment:
    router: Path
    folder: Path

    @property
    def profile(self) -> Path:
        return self.folder / "profile.json"

    def run(self, name: str, *words: str) -> Any:
        """Runs a command of router, and returns its result. Missed objectives are part of the experiment."""
        print(f"Running {name}.", file=sys.stderr)
        path = self.folder / f"{name}.json"
        done = subprocess.run([self.router, *words, f"--result-json={path}"], capture_output=True, text=True)
        path.with_suffix(".txt").write_text(done.stdout + done.stderr)
        require(done.returncode in (0, 3), f"{name} failed:\n{done.stdout}{done.stderr}")
        return json.loads(path.read_text())

    def compare(self, load: str, url: str, policy: str, *flags: str) -> Row:
        """Gives plan and replay the same flags. On one replica, round-robin is the same as no gateway."""
        name = load.replace(",", "").replace(" ", "-")
        fleet = ["--bf16=1", "--fp8=0", f"--profile={self.profile}", f"--policy={policy}"]
        predicted = self.run(f"plan-{name}", "plan", *fleet, *flags)["results"][0]
        return Row(load, predicted, self.run(f"replay-{name}", "replay", f"--url={url}", *flags))

    def loads(self, url: str, scale: Scale) -> list[Row]:
        """In a closed loop the replica sets the throughput; at a fixed rate it would be the rate that was offered."""
        flags = [f"--input-len={scale.input_tokens}", f"--output-len={scale.output_tokens}", "--random-range-ratio=0.5"]
        flags += ["--dataset=random", f"--duration={scale.load_seconds}s", "--max-pause=0s"]
        return [self.compare(f"{n} at once", url, "round-robin", f"--agents={n}", *flags) for n in scale.concurrencies]

    def agents(self, lab: Lab, url: str, scale: Scale) -> list[Row]:
        replica = json.loads(self.profile.read_text())["bf16"]
        count = AGENTS_PER_CONTEXT * replica["kv_tokens"] // replica["max_model_len"]
        flags = [f"--agents={count}", f"--duration={scale.agent_seconds}s", "--max-pause=5s"]
        direct = self.compare(f"{count} agents, direct", url, "round-robin", *flags)
        client, admin = free_address(), free_address()
        serve = ["serve", f"--backend={url}", f"--listen={client}", f"--admin-listen={admin}"]
        lab.start([self.router, *serve], admin).wait("/readyz")
        return [direct, self.compare(f"{count} agents, gateway", f"http://{client}", "cost", *flags)]


def start_replicas(lab: Lab, args: argparse.Namespace) -> list[str]:
    """Starts one after the other, since each measures the GPU's free memory."""
    require(HAS_AVX512 or not args.cpu, "an FP8 cache on a CPU needs AVX-512")
    urls = []
    for slot, dtype in enumerate(("auto", "fp8")):
        flags = [f"--kv-cache-dtype={dtype}", *shlex.split(args.vllm_flags)]
        if args.cpu:
            server = lab.vllm(slot, "--max-model-len=2048", "--num-gpu-blocks-override=96", *flags)
        else:
            address = free_address()
            command = ["vllm", "serve", args.model, "--host=127.0.0.1", f"--port={address.split(':')[1]}"]
            command += ["--gpu-memory-utilization=0.44", "--max-model-len=32768", "--enable-prompt-tokens-details"]
            server = lab.start([*command, *flags], address)
        server.wait()
        urls.append(server.url)
    return urls


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--router", type=Path, default=Path("router"), help="the binary (default: from PATH)")
    parser.add_argument("--model", help="start two replicas of this model on the GPU")
    parser.add_argument("--vllm-flags", default="", help="more flags for both, as --vllm-flags='--load-format dummy'")
    parser.add_argument("--replicas", nargs=2, metavar=("BF16", "FP8"), help="or use the idle replicas at these URLs")
    parser.add_argument("--cpu", action="store_true", help="use small loads and, without --replicas, a tiny model")
    parser.add_argument("--only", choices=("loads", "agents"), help="run one half")
    parser.add_argument("--out", type=Path, help="keep the profile, the results and the logs in this folder")
    args = parser.parse_args()
    if bool(args.model) == bool(args.replicas or args.cpu):
        parser.error("give either --model, or --replicas or --cpu")
    if args.replicas and args.vllm_flags:
        parser.error("--vllm-flags cannot apply to --replicas")
    return args


def main() -> None:
    args = arguments()
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    with contextlib.ExitStack() as cleanup:
        folder = args.out or Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
        folder.mkdir(parents=True, exist_ok=True)
        lab, scale = Lab(args.router, folder, cleanup), CPU if args.cpu else GPU
        experiment = Experiment(args.router, folder)
        bf16, fp8 = args.replicas or start_replicas(lab, args)
        pair = [f"--bf16={bf16}", f"--fp8={fp8}", f"--save-profile={experiment.profile}"]
        experiment.run("calibrate", "calibrate", *pair, *scale.calibration)
        loads = [] if args.only == "agents" else experiment.loads(bf16, scale)
        agents = [] if args.only == "loads" else experiment.agents(lab, bf16, scale)

    print("Each cell has the prediction, the measurement and the error.\n")
    print("| Load | Output tokens/s | Median TPOT ms | Median TTFT ms | Cache hits |\n|---|--:|--:|--:|--:|")
    print(*loads, *agents, sep="\n")
    for row in loads:
        require(abs(row.error("output_throughput")) <= THROUGHPUT_LIMIT, f"the throughput is off at {row.load}")
        require(abs(row.error("median_tpot_ms")) <= TPOT_LIMIT, f"the median TPOT is off at {row.load}")


if __name__ == "__main__":
    main()
