"""Runs `vllm bench serve` and `guidellm` at the gateway, with the arguments that they would take for a replica."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from servers import MODEL, SERVED_NAME, Gateway, Lab, require

REQUESTS, PROMPT_TOKENS, OUTPUT_TOKENS = 6, 32, 8


def run(tool: str, *arguments: str) -> None:
    command = [str(Path(sys.executable).with_name(tool)), *arguments]
    env = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "VLLM_NO_USAGE_STATS": "1"}
    done = subprocess.run(command, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, timeout=900)
    require(done.returncode == 0, f"{tool} failed:\n{done.stdout[-4000:]}")


def vllm_bench(url: str, result: Path) -> tuple[int, int]:
    """Returns the requests that succeeded and their output tokens, as does guidellm."""
    flags = [f"--base-url={url}", f"--model={MODEL}", f"--served-model-name={SERVED_NAME}", f"--num-prompts={REQUESTS}"]
    flags += [f"--random-input-len={PROMPT_TOKENS}", f"--random-output-len={OUTPUT_TOKENS}", "--ignore-eos"]
    run("vllm", "bench", "serve", "--dataset-name=random", *flags, "--save-result", f"--result-filename={result}")
    figures = json.loads(result.read_text())
    return figures["completed"], figures["total_output_tokens"]


def guidellm(url: str, result: Path) -> tuple[int, int]:
    run(
        "guidellm",
        "run",
        f"--backend=kind=openai_http,target={url},model={SERVED_NAME}",
        f"--tokenizer=kind=huggingface_auto,model={MODEL}",
        f"--data=kind=synthetic_text,prompt_tokens={PROMPT_TOKENS},output_tokens={OUTPUT_TOKENS}",
        "--profile=kind=synchronous",
        f"--constraint=kind=max_requests,count={REQUESTS}",
        f"--output=kind=json,path={result}",
    )
    successes = json.loads(result.read_text())["benchmarks"][0]["requests"]["successful"]
    return len(successes), sum(request["output_tokens"] for request in successes)


def check(lab: Lab, gateway: Gateway) -> None:
    tools = {"vllm bench serve": vllm_bench, "guidellm": guidellm}
    with ThreadPoolExecutor() as pool:  # most of their time goes into imports
        runs = {name: pool.submit(tool, gateway.url, lab.folder / f"{name}.json") for name, tool in tools.items()}
    for name, finished in runs.items():
        requests, tokens = finished.result()
        print(f"{name}: {requests} of {REQUESTS} requests succeeded, with {tokens} output tokens.")
        require((requests, tokens) == (REQUESTS, REQUESTS * OUTPUT_TOKENS), f"{name} lost requests or tokens")
