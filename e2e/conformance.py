"""Sends the same requests straight to vLLM and through the gateway, with the official clients, and compares."""

import json
import math
import subprocess
import wave
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import anthropic
import openai

import conformance_tools
from conformance_cases import EMBEDDER, RANKER, WHISPER, Caller, Case, cases
from servers import SERVED_NAME, Lab, Server, metric, require

MODELS = {
    EMBEDDER: "sentence-transformers/all-MiniLM-L6-v2",
    RANKER: "cross-encoder/ms-marco-MiniLM-L6-v2",
    WHISPER: "openai/whisper-tiny",
}
# These differ between any two replies, so only their types must agree.
VOLATILE = {"id", "created", "created_at", "completed_at", "call_id", "previous_response_id"}
# The one known difference: vLLM puts this on a stream's last chunk, which is the usage chunk that the gateway hides.
KNOWN = ("Go, chat stream", ".value.system_fingerprint:")


def differences(straight: Any, through: Any, path: str = "") -> Iterator[str]:
    if isinstance(straight, dict) and isinstance(through, dict) and straight.keys() == through.keys():
        for key in straight:
            if key not in VOLATILE or type(straight[key]) is not type(through[key]):
                yield from differences(straight[key], through[key], f"{path}.{key}")
    elif isinstance(straight, list) and isinstance(through, list) and len(straight) == len(through):
        for i, (one, other) in enumerate(zip(straight, through, strict=True)):
            yield from differences(one, other, f"{path}[{i}]")
    elif isinstance(straight, float) and isinstance(through, float):
        # In BF16, the way in which the engine happens to batch a list of inputs shows in the third digit.
        if not math.isclose(straight, through, rel_tol=0.02, abs_tol=0.002):
            yield f"{path}: {straight} straight, {through} through the gateway"
    elif straight != through:
        yield f"{path}: {straight!r:.500} straight, {through!r:.500} through the gateway"


def agree(name: str, status: int, straight: Mapping[str, object], through: Mapping[str, object]) -> bool:
    """Holds vLLM to the expected status too, so that a case cannot pass by failing on both sides."""
    found = list(differences(straight, through))
    if straight["status"] != status:
        found.append(f"vLLM itself did not answer {status}: {straight!r:.500}")
    for difference in found[:3]:
        print(f"{name}: {difference}")
    return all(name == KNOWN[0] and difference.startswith(KNOWN[1]) for difference in found)


def outcome(case: Case, caller: Caller) -> dict[str, object]:
    try:
        return {"status": 200, "value": case.call(caller)}
    except (openai.APIStatusError, anthropic.APIStatusError) as error:
        body = type(error.body) if case.own_words else error.body
        return {"status": error.status_code, "exception": type(error).__name__, "value": body}


def record_tone(path: Path) -> Path:
    samples = (round(8000 * math.sin(i / 6)) for i in range(16000))
    with wave.open(str(path), "wb") as out:
        out.setparams((1, 2, 16000, 0, "NONE", ""))
        out.writeframes(b"".join(sample.to_bytes(2, "little", signed=True) for sample in samples))
    return path


def compare_python(urls: Mapping[str, str], gateway: str, recording: Path) -> list[bool]:
    straight, through = {model: Caller(url, recording) for model, url in urls.items()}, Caller(gateway, recording)
    return [agree(c.name, c.status, outcome(c, straight[c.model]), outcome(c, through)) for c in cases()]


def compare_go(client: Path, urls: Mapping[str, str], gateway: str, recording: Path) -> list[bool]:
    straight, through = (
        json.loads(subprocess.check_output([client, *servers, recording]))
        for servers in ([urls[SERVED_NAME], urls[EMBEDDER], urls[WHISPER]], [gateway] * 3)
    )
    return [agree(f"Go, {name}", 400 if "invalid" in name else 200, straight[name], through[name]) for name in straight]


def check(lab: Lab, chat: Server) -> None:
    """The chat replica must have been started with a tool parser."""
    small = {name: lab.vllm(slot, model=model, name=name) for slot, (name, model) in enumerate(MODELS.items())}
    replicas = {SERVED_NAME: chat} | small
    go_client = lab.folder / "conformance_go"
    subprocess.run(["go", "build", "-o", go_client], cwd=Path(__file__).with_name("conformance_go"), check=True)
    urls, recording = {name: server.url for name, server in replicas.items()}, record_tone(lab.folder / "tone.wav")
    with lab.gateway(list(replicas.values())) as gateway:
        results = {
            "Python": compare_python(urls, gateway.url, recording),
            "Go": compare_go(go_client, urls, gateway.url, recording),
        }
        for language, agreed in results.items():
            print(f"{language}: {sum(agreed)} of {len(agreed)} cases pass.")
        require(all(map(all, results.values())), "the gateway and vLLM disagree")
        require(metric(gateway.admin, "router_retries_total") == 0, "a healthy replica's answer was retried")
        conformance_tools.check(lab, gateway)
    for server in small.values():
        server.kill()
