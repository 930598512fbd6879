"""router quality finds no difference between equal replicas, finds FP8's, and fails a replica that was spoiled."""

import contextlib
import json
import subprocess
from collections.abc import Iterator
from typing import Any

from servers import Lab, Server, post, require

SHORT = ["--num-prompts=3", "--padded-prompts=2", "--output-len=24", "--max-context=320", "--max-concurrency=16"]
FULL = ["--num-prompts=24", "--padded-prompts=6", "--output-len=48", "--max-context=1100"]


def compare(lab: Lab, baseline: Server, candidate: Server, sizes: list[str]) -> Any:
    path = lab.folder / "quality.json"
    flags = [f"--baseline={baseline.url}", f"--candidate={candidate.url}", f"--result-json={path}", *sizes]
    path.unlink(missing_ok=True)
    code = subprocess.run([lab.router, "quality", *flags], check=False).returncode
    require(path.exists(), "quality gave no result")
    result = json.loads(path.read_text())
    require(code == (0 if result["verdict"] == "pass" else 3), f"the verdict {result['verdict']} exited with {code}")
    return result


@contextlib.contextmanager
def rounding(replica: Server, scale: int, when: str) -> Iterator[None]:
    """Has a replica round its cache for a while, through cache_rounding.py."""

    def call(when: str) -> None:
        post(replica.url + "/collective_rpc", {"method": "round_cache", "args": [str(scale), when]})

    call(when)
    yield
    call("never")


def check_twins(lab: Lab, baseline: Server, twin: Server, full: bool) -> None:
    sizes = FULL if full else SHORT
    for replica in (baseline, twin):
        replica.wait()
    equal = compare(lab, baseline, twin, sizes)
    require(equal["verdict"] == "pass" and not equal["differs"], "two equal replicas were told apart")
    with rounding(twin, scale=512, when="before"):  # as a wrong scale in a checkpoint would
        require(compare(lab, baseline, twin, sizes)["verdict"] == "fail", "a spoiled replica did not fail")
    if full:
        with rounding(twin, scale=1, when="after"):
            hidden = compare(lab, baseline, twin, SHORT)
        require(hidden["differs"] and hidden["lengths"][0]["method"] == "token_by_token", "a hidden gap was missed")


def check_fp8(lab: Lab, baseline: Server, fp8: Server, full: bool) -> None:
    result = compare(lab, baseline, fp8, FULL if full else SHORT)
    require(result["differs"], "the difference of an FP8 cache was missed")
    require(result["top_token_agreement"] < result["control"]["top_token_agreement"], "FP8 changed no top token")
