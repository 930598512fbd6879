"""Checks that admission answers more turns once agents have outgrown two real replicas' caches."""

import subprocess
import time
from collections.abc import Sequence

from servers import Lab, Server, metric, require

FLAGS = ["--max-model-len=2048", "--num-gpu-blocks-override=64"]  # a block is 128 tokens on a CPU
AGENTS = 20
WARM_UP_S, MEASURED_S = 40, 110
LEAST_GAIN = 1.3
COUNTERS = ["vllm:request_success_total", "vllm:prefix_cache_hits_total", "vllm:prefix_cache_queries_total"]


def counters(replicas: Sequence[Server]) -> list[float]:
    return [sum(metric(replica.url, name) for replica in replicas) for name in COUNTERS]


def turns_answered(lab: Lab, replicas: Sequence[Server], max_wait: str) -> float:
    """Plays the agents through a new gateway, and counts by vLLM's own counters."""
    with lab.gateway(replicas, f"routing: {{max_wait: {max_wait}}}") as gateway:
        load = [f"--agents={AGENTS}", f"--duration={WARM_UP_S + MEASURED_S + 1}s", "--max-pause=4s"]
        with subprocess.Popen([lab.router, "replay", "--url", gateway.url, "--dataset=coding", *load]) as replay:
            time.sleep(WARM_UP_S)
            before = counters(replicas)
            time.sleep(MEASURED_S)
            turns, hits, queries = (now - then for now, then in zip(counters(replicas), before, strict=True))
        require(replay.returncode == 0, "the replay failed")
    print(f"max_wait {max_wait}: {turns:.0f} turns in {MEASURED_S} s, {hits / queries:.0%} of their tokens cached")
    return turns


def check(lab: Lab) -> None:
    replicas = [lab.vllm(slot, *FLAGS) for slot in range(2)]
    gain = turns_answered(lab, replicas, "60s") / turns_answered(lab, replicas, "0")
    for replica in replicas:
        replica.kill()
    print(f"With admission, {AGENTS} agents got {gain:.2f} times the turns")
    require(gain >= LEAST_GAIN, f"admission must give at least {LEAST_GAIN} times the turns")
