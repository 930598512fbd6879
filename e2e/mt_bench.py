"""Replays MT-Bench through the gateway, and holds the result against vLLM's own counters."""

import json
import subprocess
import time
from collections.abc import Sequence

from servers import Lab, Server, metric, require

# Keys of the replay's result, and the counters that must agree with them.
COUNTERS = {
    "completed": "vllm:request_success_total",
    "total_input_tokens": "vllm:prompt_tokens_total",
    "total_output_tokens": "vllm:generation_tokens_total",
    "total_cached_tokens": "vllm:prefix_cache_hits_total",
}
BLOCK_TOKENS = 128  # on a CPU; a shorter prefix cannot hit


def check(lab: Lab, replicas: Sequence[Server], questions: int, output_tokens: int) -> None:
    def counters() -> dict[str, int]:
        return {key: round(sum(metric(r.url, name) for r in replicas)) for key, name in COUNTERS.items()}

    path = lab.folder / "mt-bench.json"
    with lab.gateway(replicas) as gateway:
        before = counters()
        flags = ["--dataset=mt-bench", "--turns=2", f"--num-prompts={questions}", "--max-concurrency=8"]
        flags += [f"--output-len={output_tokens}", "--temperature=0"]
        flags += ["--save-detailed", f"--result-json={path}", f"--url={gateway.url}"]
        require(subprocess.run([lab.router, "replay", *flags], check=False).returncode == 0, "the replay failed")
        time.sleep(1)  # vLLM counts a request just after its last event
        counted = {key: total - before[key] for key, total in counters().items()}
        by_gateway = metric(gateway.admin, "gen_ai_client_token_usage_sum")

    result = json.loads(path.read_text())
    require((result["completed"], result["failed"]) == (2 * questions, 0), "not every turn was answered")
    for key, name in COUNTERS.items():
        print(f"{key}: {result[key]} by the replay, {counted[key]} by {name}")
        require(result[key] == counted[key], f"{key} differs from vLLM's count")
    tokens = result["total_input_tokens"] + result["total_output_tokens"]
    require(by_gateway == tokens, f"the gateway counted {by_gateway} tokens, not {tokens}")

    turns = {(r["conversation"], r["turn"]): r for r in result["requests"]}
    pairs = [(first, turns[conversation, 2]) for (conversation, turn), first in turns.items() if turn == 1]
    # A conversation with less than a block in the cache has nothing to return to.
    warm = [(a, b) for a, b in pairs if a["prompt_tokens"] + a["output_tokens"] > BLOCK_TOKENS]
    returned = [(a, b) for a, b in warm if a["replica"] == b["replica"]]
    hits = sum(1 for _, second in returned if second["cached_tokens"])
    print(f"Of {len(pairs)} second turns, {len(warm)} had a block cached; {len(returned)} returned to it, {hits} hit.")
    require(len(returned) >= 0.9 * len(warm), "too few second turns returned to their replica")
    require(len({first["replica"] for first, _ in pairs}) == len(replicas), "a replica was left idle")
    # Only the first prompt is sure to hit: the answer may be split into other tokens when it is read back.
    for first, second in returned:
        blocks = first["prompt_tokens"] // BLOCK_TOKENS
        require(second["cached_tokens"] >= blocks * BLOCK_TOKENS, f"{second} missed the cache")
    require(2 * hits > len(returned), "vLLM reported too few cache hits")
