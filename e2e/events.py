"""Compares the cached tokens that the gateway expects with vLLM's own, while a third of the traffic bypasses it."""

import asyncio
import contextlib
import json
import random
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import openai
import zmq
import zmq.asyncio

from kv_replicas import BLOCK, prose, restart
from servers import SERVED_NAME, Gateway, Lab, Server, get, post, require

CONVERSATIONS, OPENING, BYPASSING = 6, 450, 700  # the last two in tokens
RELAY_HOST = "127.0.0.2"


@dataclass
class Conversation:
    gateway: Gateway
    rng: random.Random
    salt: str = field(default_factory=lambda: uuid.uuid4().hex)
    messages: list[Any] = field(default_factory=list)

    def turn(self) -> dict[str, Any]:
        """Asks a question, and returns the gateway's record of it."""
        self.messages.append({"role": "user", "content": prose(self.rng, 20 if self.messages else OPENING)})
        client = openai.OpenAI(base_url=self.gateway.url + "/v1", api_key="unused", max_retries=0, timeout=300)
        reply = client.chat.completions.with_raw_response.create(
            model=SERVED_NAME, messages=self.messages, temperature=0, max_tokens=4, extra_body={"cache_salt": self.salt}
        )
        self.messages.append({"role": "assistant", "content": reply.parse().choices[0].message.content})
        return self.gateway.record(reply.headers["X-Request-Id"])


class LossyRelay:
    """Stands for a replica's three ports on another loopback address, and drops batches of events while asked to."""

    def __init__(self, replica: Server) -> None:
        source = json.loads(get(replica.url + "/kv_event_sources"))["0"]
        addresses = (replica.url, source["endpoint"].rstrip("*"), source["replay_endpoint"])
        self.http, self.live, self.replay = (int(address.rsplit(":", 1)[1]) for address in addresses)
        self.url = f"http://{RELAY_HOST}:{self.http}"
        self.dropping, self.dropped = False, 0
        threading.Thread(target=lambda: asyncio.run(self.serve()), daemon=True).start()

    async def serve(self) -> None:
        for port in (self.http, self.replay):
            await asyncio.start_server(self.forward, RELAY_HOST, port)
        context = zmq.asyncio.Context()
        source, sink = context.socket(zmq.SUB), context.socket(zmq.PUB)
        source.subscribe(b"")
        source.connect(f"tcp://127.0.0.1:{self.live}")
        sink.bind(f"tcp://{RELAY_HOST}:{self.live}")
        while True:
            batch = await source.recv_multipart()
            if self.dropping:
                self.dropped += 1
            else:
                await sink.send_multipart(batch)

    async def forward(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        async def copy(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
            with contextlib.suppress(OSError), contextlib.closing(sink):
                while data := await source.read(1 << 16):
                    sink.write(data)

        with contextlib.suppress(OSError), contextlib.closing(writer):
            back, ahead = await asyncio.open_connection("127.0.0.1", writer.get_extra_info("sockname")[1])
            await asyncio.gather(copy(reader, ahead), copy(back, writer))


@contextlib.contextmanager
def gateway_for(lab: Lab, replicas: Sequence[Server], urls: Sequence[str], events: str) -> Iterator[Gateway]:
    pool = {"backends": list(urls), "kv_events": events, "kv_connector": "off"}
    with lab.gateway(replicas, json.dumps({"pools": [pool]}), listed=True) as gateway:
        await_source(gateway, "estimate" if events == "off" else "events")
        yield gateway


def await_source(gateway: Gateway, source: str) -> None:
    deadline = time.monotonic() + 60
    while any(r["cache_index"]["source"] != source for r in gateway.replicas()):
        require(time.monotonic() < deadline, f"the source is not {source}: {gateway.replicas()}")
        time.sleep(0.2)


def foreseen(gateway: Gateway, replica: Server, follow_ups: int, relay: LossyRelay | None = None) -> tuple[int, int]:
    """Counts the follow-ups whose hit was foreseen to within a block, and those that had lost blocks."""
    rng = random.Random(1)

    def bypass(tokens: int) -> None:
        request = {"prompt": prose(rng, tokens), "max_tokens": 1, "cache_salt": uuid.uuid4().hex}
        post(replica.url + "/v1/completions", request)
        time.sleep(0.1)  # for the events to arrive

    conversations = [Conversation(gateway, rng) for _ in range(CONVERSATIONS)]
    lengths = [conversation.turn()["prompt_tokens"] for conversation in conversations]
    right = evicted = 0
    for number in range(follow_ups):
        if relay and number % 4 == 0:
            relay.dropping = True
            bypass(BYPASSING)
            relay.dropping = False
            bypass(BLOCK + 1)  # A gap shows only with the next batch.
        elif number % 2 == 0 and not relay:
            bypass(BYPASSING)
        i = rng.randrange(CONVERSATIONS)
        record = conversations[i].turn()
        right += abs(record["predicted_cached_tokens"] - record["cached_tokens"]) <= BLOCK
        evicted += record["cached_tokens"] < lengths[i] - BLOCK
        lengths[i] = record["prompt_tokens"]
    return right, evicted


def measure(
    lab: Lab, replica: Server, what: str, follow_ups: int, events: str, relay: LossyRelay | None = None
) -> None:
    with gateway_for(lab, [replica], [relay.url if relay else replica.url], events) as gateway:
        right, evicted = foreseen(gateway, replica, follow_ups, relay)
        losses = gateway.replicas()[0]["cache_index"]["losses"]
    print(f"{what}: {right} of {follow_ups} hits were foreseen to within a block; {evicted} had lost blocks.")
    require(evicted > 0, "no conversation was evicted")
    require(events == "off" or (right >= 0.95 * follow_ups and losses == 0), f"too few, or {losses} gaps stayed open")


def check_kill(lab: Lab, replicas: Sequence[Server]) -> None:
    with gateway_for(lab, replicas, [replica.url for replica in replicas], "auto") as gateway:
        conversation = Conversation(gateway, random.Random(2))
        home = conversation.turn()["replica"]
        victim = next(r for r in replicas for seen in gateway.replicas() if (seen["id"], seen["url"]) == (home, r.url))
        victim.kill()
        require(conversation.turn()["predicted_cached_tokens"] == 0, "a hit was expected on the other replica")
        restart(victim)
        gateway.wait()
        await_source(gateway, "events")
        believed = next(seen["shadow_tokens"] for seen in gateway.replicas() if seen["id"] == home)
        require(believed == 0, f"{believed} tokens are believed to have outlived the engine")
    print("A killed engine failed no request, and came back with an empty index.")


def check(lab: Lab, replicas: Sequence[Server], full: bool) -> None:
    replica = replicas[0]
    measure(lab, replica, "With events", 40 if full else 20, "auto")
    if full:
        measure(lab, replica, "Without events", 40, "off")
        relay = LossyRelay(replica)
        measure(lab, replica, "With dropped batches", 20, "auto", relay)
        require(relay.dropped > 0, "no batch was dropped")
        check_kill(lab, replicas)
