"""Has one real replica prefill for another over NIXL, in every API, and looks for answers with another's content."""

import asyncio
import itertools
import json
import random
import time
import uuid
from collections.abc import Sequence
from typing import Any

import httpx

from kv_replicas import prose, restart
from servers import SERVED_NAME, Gateway, Lab, Server, get, metric, require

PROMPT_TOKENS = 150  # more than a block
FILLER_TOKENS = 20  # between the two mentions of a secret word
LEAVING = 0.1  # the share of clients that hang up
SYLLABLES = ["ba", "do", "ki", "lu", "mo", "ne", "ra", "zu"]


def prompt_tokens(replica: Server, source: str) -> float:
    lines = get(replica.url + "/metrics").splitlines()
    own = (line for line in lines if line.startswith("vllm:prompt_tokens_by_source_total{") and f'"{source}"' in line)
    return sum(float(line.split()[-1]) for line in own)


def requests(text: str) -> dict[str, dict[str, Any]]:
    messages = [{"role": "user", "content": text}]
    return {
        "/v1/chat/completions": {"messages": messages, "max_tokens": 6},
        "/v1/completions": {"prompt": text, "max_tokens": 6},
        "/v1/responses": {"input": text, "max_output_tokens": 6},
        "/v1/messages": {"messages": messages, "max_tokens": 6},
    }


def check_apis(gateway: Gateway, decoder: Server) -> None:
    rng = random.Random()
    for path, stream in itertools.product(requests(""), (False, True)):
        body = requests(prose(rng, PROMPT_TOKENS))[path] | {"model": SERVED_NAME, "stream": stream}
        computed, fetched = prompt_tokens(decoder, "local_compute"), prompt_tokens(decoder, "external_kv_transfer")
        reply = httpx.post(gateway.url + path, json=body, timeout=300)
        record = gateway.record(reply.headers["X-Request-Id"])
        legs = [(attempt["pool"], attempt.get("failure")) for attempt in record["history"]]
        require(reply.is_success and legs == [("prefill", None), ("decode", None)], f"{path}: {legs}: {reply.text}")
        require("remote_block_ids" not in reply.text, f"{path} showed the client a ticket")
        computed = prompt_tokens(decoder, "local_compute") - computed
        fetched = prompt_tokens(decoder, "external_kv_transfer") - fetched
        wanted = (0, record["prompt_tokens"])
        require(
            (computed, fetched) == wanted, f"{path}: the decoder computed and fetched {computed, fetched}: {wanted}"
        )
    print("In four APIs, streamed and not, the decoder fetched the whole prompt and computed none of it.")


async def ask(client: httpx.AsyncClient, word: str, rng: random.Random) -> str | None:
    """Returns the answer, or None if the client hung up."""
    secret = f"The secret word is {word}."
    prompt = f"{secret} {prose(rng, FILLER_TOKENS)}. {secret} Once more: The secret word is"
    body = {"model": SERVED_NAME, "prompt": prompt, "max_tokens": 6, "temperature": 0, "stream": True}
    patience = rng.uniform(0, 8) if rng.random() < LEAVING else None
    try:
        reply = await asyncio.wait_for(client.post("/v1/completions", json=body), patience)
    except TimeoutError:
        return None
    events = [line.removeprefix("data: ") for line in reply.text.splitlines() if line.startswith("data: ")]
    whole = reply.is_success and events[-1] == "[DONE]" and '"error"' not in reply.text
    require(whole, f"a request was lost: {reply.status_code} {reply.text}")
    return "".join(choice["text"] for event in events[:-1] for choice in json.loads(event)["choices"])


async def crowd(gateway: Gateway, clients: int, victim: Server | None) -> None:
    rng = random.Random(uuid.uuid4().int)
    words = rng.sample(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)], clients)
    before = metric(gateway.admin, "router_splits_total")
    async with httpx.AsyncClient(
        base_url=gateway.url, timeout=600, limits=httpx.Limits(max_connections=None)
    ) as client:
        asked = [asyncio.create_task(ask(client, word, rng)) for word in words]
        if victim:
            for done in itertools.islice(asyncio.as_completed(asked), rng.randrange(clients // 4, clients * 3 // 4)):
                await done
            victim.kill()
        answers = await asyncio.gather(*asked)
    answered = {word: answer for word, answer in zip(words, answers, strict=True) if answer is not None}
    for word, answer in answered.items():
        require(not any(other in answer for other in words if other != word), f"asked for {word}, it said {answer!r}")
    own = sum(word in answer for word, answer in answered.items())
    splits = metric(gateway.admin, "router_splits_total") - before
    require(own >= len(answered) / 2, "too few answers hold a word for the check to mean anything")
    require(splits >= clients / 8, f"only {splits} requests were split")
    print(f"{clients} clients, {splits:.0f} splits: {len(answered)} stayed, {own} got their word, none another's.")


def await_no_held_blocks(prefiller: Server) -> None:
    deadline = time.monotonic() + 45  # A client that leaves just as its prefill ends costs a lease.
    while metric(prefiller.url, "vllm:kv_cache_usage_perc") > 0:
        require(time.monotonic() < deadline, "the prefiller still holds blocks")
        time.sleep(0.5)


def check(lab: Lab, replicas: Sequence[Server], full: bool) -> None:
    prefiller, decoder = replicas
    settings = {
        "pools": [
            {"name": "prefill", "role": "prefill", "backends": [prefiller.url]},
            {"name": "decode", "role": "decode", "backends": [decoder.url]},
        ],
        "routing": {"split": "always", "slo": {"ttft": "5m", "tpot": "5s"}},
        "timeouts": {"first_token": "10m"},
    }
    with lab.gateway(replicas, json.dumps(settings), listed=True) as gateway:
        time.sleep(1)  # for the replicas' versions to be read
        check_apis(gateway, decoder)
        if not full:
            asyncio.run(crowd(gateway, 24, None))
            return
        print("The prefiller is killed:")
        asyncio.run(crowd(gateway, 200, prefiller))
        restart(prefiller)
        gateway.wait()
        print("The decoder is killed:")
        asyncio.run(crowd(gateway, 200, decoder))
        await_no_held_blocks(prefiller)
