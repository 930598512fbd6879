"""Kills the serving replica in mid-answer, and compares what the official client gets with the uninterrupted text."""

import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import openai

from servers import SERVED_NAME, Gateway, Lab, Server, metric, post, require

MAX_TOKENS = 64
PROMPTS = [
    "Explain how a lighthouse works.",
    "Write a story about a fox who learns to sail.",
    "List the steps for baking bread, one per line.",
    "Write a Python function that merges two sorted lists, with comments.",
    "Why does the Moon have phases? Answer in detail.",
    "Write a letter that thanks a neighbour for watering the garden.",
    "Describe the differences between rivers and canals.",
    "Write a long poem about a winter morning.",
    "Plan a walking holiday of three days.",
    "Explain to a child what a computer's memory is for.",
]


@dataclass
class Answer:
    """A reply straight from a replica, at temperature 0 and with a cold cache."""

    text: str
    ids: list[int]
    prompt_ids: list[int]
    logprobs: list[Any]

    @classmethod
    def of(cls, replica: Server, request: Mapping[str, object]) -> "Answer":
        options = {"temperature": 0, "cache_salt": uuid.uuid4().hex, "return_token_ids": True}
        reply = post(replica.url + "/v1/chat/completions", {**options, "logprobs": True, "top_logprobs": 5, **request})
        choice = reply["choices"][0]
        text, logprobs = choice["message"]["content"], choice["logprobs"]["content"]
        return cls(text, choice["token_ids"], reply["prompt_token_ids"], logprobs)


def interrupted(gateway: Gateway, replicas: Sequence[Server], prompt: str, chunks: int) -> tuple[str, Server, int]:
    """Returns the client's text, the replica that survived, and the prompt's tokens by the stream's usage."""
    by_id = {entry["id"]: next(r for r in replicas if r.url == entry["url"]) for entry in gateway.replicas()}
    client = openai.OpenAI(base_url=gateway.url + "/v1", api_key="unused", max_retries=0, timeout=300)
    events = []
    with client.chat.completions.create(
        model=SERVED_NAME,
        messages=[{"role": "user", "content": prompt}],
        temperature=0,
        max_tokens=MAX_TOKENS,
        stream=True,
        stream_options={"include_usage": True},
    ) as stream:
        victim = by_id.pop(stream.response.headers["X-Router-Replica"])
        for event in stream:
            events.append(event)
            if len(events) == chunks:
                victim.kill()
    choices, usage = [choice for event in events for choice in event.choices], events[-1].usage
    finishes = [choice.finish_reason for choice in choices if choice.finish_reason]
    require(len({event.id for event in events}) == 1, "the stream has more than one id")
    require(len(finishes) == 1, f"the finish reasons are {finishes}")
    assert usage is not None, "the stream has no usage"
    require(finishes == ["stop"] or usage.completion_tokens == MAX_TOKENS, f"cut by length, yet {usage}")
    return "".join(choice.delta.content or "" for choice in choices), by_id.popitem()[1], usage.prompt_tokens


def explain(survivor: Server, prompt: str, whole: Answer, text: str, seam: int) -> str:
    """Repeats the continuation without the gateway, to show where and why it leaves the uninterrupted text."""
    # The gateway counts the text so far as a prompt, which can be a few tokens more or less than were generated.
    cuts = [whole.ids[: seam + shift] for shift in (0, 1, -1, 2, -2, 3, -3)]
    heads = [post(survivor.url + "/detokenize", {"tokens": ids})["prompt"] for ids in cuts]
    for opening in dict.fromkeys(form for head in heads if text.startswith(head) for form in (head, head.rstrip())):
        messages = [{"role": "user", "content": prompt}, {"role": "assistant", "content": opening}]
        options = {"continue_final_message": True, "add_generation_prompt": False, "max_tokens": MAX_TOKENS}
        rest = Answer.of(survivor, {"messages": messages, **options})
        if (opening + rest.text).startswith(text):
            break
    else:
        require(False, f"vLLM alone does not continue {heads[0]!r} as the client got it: {text!r}")
    cause = "vLLM gives the same continuation without the gateway; "
    joined, original = rest.prompt_ids + rest.ids, whole.prompt_ids + whole.ids
    fork = next(i for i, (a, b) in enumerate(zip(joined, original, strict=False)) if a != b)
    place = fork - len(whole.prompt_ids)
    if fork < len(rest.prompt_ids):
        return cause + f"the text so far is split into other tokens when read as a prompt, from token {place + 1}"
    kept, taken = whole.logprobs[place], rest.logprobs[fork - len(rest.prompt_ids)]["token"]
    margin = kept["logprob"] - next((t["logprob"] for t in kept["top_logprobs"] if t["token"] == taken), float("-inf"))
    cause += f"token {place + 1} is {taken!r} for {kept['token']!r}, {margin:.3f} apart in log probability"
    return cause


def check(lab: Lab, replicas: Sequence[Server], kills: int) -> None:
    def asked_for(replica: Server) -> float:
        return metric(replica.url, "vllm:request_params_max_tokens_sum")

    equal = 0
    with lab.gateway(replicas) as gateway:
        for number, prompt in enumerate(PROMPTS[:kills], 1):
            for replica in replicas:
                if replica.process.returncode is not None:
                    replica.start()
                    replica.wait()
            gateway.wait()
            before = {replica: asked_for(replica) for replica in replicas}
            text, survivor, prompt_tokens = interrupted(gateway, replicas, prompt, chunks=8 + 3 * number)
            require(metric(gateway.admin, "router_resumes_total") == number, "the answer was not resumed")
            whole = Answer.of(survivor, {"messages": [{"role": "user", "content": prompt}], "max_tokens": MAX_TOKENS})
            require(prompt_tokens == len(whole.prompt_ids), f"usage has {prompt_tokens} prompt tokens")
            # The survivor was asked for the rest of the answer, and then for all of it.
            seam = round(2 * MAX_TOKENS - (asked_for(survivor) - before[survivor]))
            verdict = "equal"
            if text == whole.text:
                equal += 1
            else:
                verdict = "differs: " + explain(survivor, prompt, whole, text, seam)
            print(f"Kill {number}, resumed after token {seam} of {MAX_TOKENS}: complete, {verdict}")
    print(f"{kills} of {kills} answers are complete; {equal} equal the uninterrupted text.")
