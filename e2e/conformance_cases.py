"""The requests of the conformance check, as the official Python clients send them."""

import functools
import itertools
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anthropic
import openai

from servers import SERVED_NAME as CHAT

EMBEDDER, RANKER, WHISPER = "embedder", "ranker", "whisper"
PROMPT = "Name a colour."
TURN: Any = [{"role": "user", "content": PROMPT}]
TOO_LONG = "31415" * 500  # each digit is a token
SCHEMA = {
    "type": "object",
    "properties": {"hue": {"enum": ["red", "blue"]}},
    "required": ["hue"],
    "additionalProperties": False,
}
TOOL = {
    "tools": [{"type": "function", "function": {"name": "paint", "parameters": SCHEMA}}],
    "tool_choice": {"type": "function", "function": {"name": "paint"}},
    "max_tokens": 24,
}
PAIR = {"query": PROMPT, "documents": ["Red is one.", "It is raining."]}


def kinds(events: Iterable[Any]) -> list[str]:
    """The order of a stream's events. How many of a kind come in a row depends on timing."""
    return [kind for kind, _ in itertools.groupby(event.type for event in events)]


def joined(chunks: Iterable[Any]) -> object:
    """Each choice's text, arguments and finish reason, and every chunk that has no choice."""
    choices: dict[str, str] = {}
    others = []
    for chunk in (chunk.to_dict(warnings=False) for chunk in chunks):
        others += [] if chunk["choices"] else [chunk]
        for choice in chunk["choices"]:
            delta, index = choice.get("delta", {}), str(choice.get("index"))
            calls = [call["function"].get("arguments") for call in delta.get("tool_calls") or []]
            pieces = [choice.get("text"), delta.get("content"), *calls, choice.get("finish_reason")]
            choices[index] = choices.get(index, "") + "".join(filter(None, pieces))
    return {"choices": choices, "others": others}


class Caller:
    """The clients, pointed at one server. Its methods return what they made of a reply, as plain data."""

    def __init__(self, url: str, recording: Path) -> None:
        self.openai = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0, timeout=300)
        self.anthropic = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0, timeout=300)
        self.url, self.recording = url, recording

    def generate(self, create: Callable[..., Any], arguments: dict[str, Any]) -> object:
        reply = create(**{"temperature": 0} | arguments)
        return joined(reply) if arguments.get("stream") else reply.to_dict(warnings=False)

    def chat(self, **arguments: Any) -> object:
        usual = {"model": CHAT, "messages": TURN, "max_tokens": 4}
        return self.generate(self.openai.chat.completions.create, usual | arguments)

    def complete(self, **arguments: Any) -> object:
        usual = {"model": CHAT, "prompt": PROMPT, "max_tokens": 4}
        return self.generate(self.openai.completions.create, usual | arguments)

    def hear(self, route: str, **arguments: Any) -> object:
        usual = {"model": WHISPER, "file": self.recording, "extra_body": {"language": "en", "max_completion_tokens": 4}}
        return self.generate(getattr(self.openai.audio, route).create, usual | arguments)

    def embed(self, **arguments: Any) -> object:
        return self.openai.embeddings.create(model=EMBEDDER, **arguments).to_dict()

    def post(self, path: str, **body: object) -> object:
        """For the routes that no client has a method for."""
        return self.openai.post(self.url + path, cast_to=object, body=body)

    def respond(self, **arguments: Any) -> Any:
        usual: dict[str, Any] = {"model": CHAT, "input": PROMPT, "temperature": 0, "max_output_tokens": 4}
        return self.openai.responses.create(**usual | arguments)

    def response_stream(self) -> object:
        events = list(self.respond(stream=True))
        return [kinds(events), self.openai.responses.retrieve(events[-1].response.id).to_dict()]

    def background(self) -> object:
        made = self.respond(background=True)
        for _ in range(1500):
            if (found := self.openai.responses.retrieve(made.id)).status not in ("queued", "in_progress"):
                break
            time.sleep(0.2)
        return found.to_dict()

    def background_stream(self) -> object:
        events = list(self.respond(background=True, stream=True))
        return kinds(self.openai.responses.retrieve(events[0].response.id, stream=True, starting_after=1))

    def cancel(self) -> object:
        made = self.respond(background=True, max_output_tokens=1000, extra_body={"ignore_eos": True})
        return self.openai.responses.cancel(made.id).status

    def message(self, **arguments: Any) -> object:
        usual: dict[str, Any] = {"model": CHAT, "messages": TURN, "max_tokens": 4, "extra_body": {"temperature": 0}}
        if not arguments.pop("stream", False):
            return self.anthropic.messages.create(**usual | arguments).to_dict()
        with self.anthropic.messages.stream(**usual | arguments) as stream:
            order = kinds(event for event in stream if event.type.startswith(("message", "content")))
            return [order, stream.get_final_message().to_dict(warnings=False)]


@dataclass
class Case:
    name: str
    model: str  # whose replica answers it
    call: Callable[[Caller], object]
    status: int = 200
    own_words: bool = False  # the gateway refuses it itself, so only the status and the exception must agree


def cases() -> list[Case]:
    def case(name: str, model: str, method: Callable[..., object], status: int = 200, /, **arguments: object) -> Case:
        return Case(name, model, functools.partial(method, **arguments), status, own_words=status == 404)

    def post(path: str, model: str, status: int = 200, /, **body: object) -> Case:
        return Case(f"{path}, {status}", model, lambda c: c.post(path, model=model, **body), status)

    shaped = {"type": "json_schema", "json_schema": {"name": "hue", "schema": SCHEMA}}
    painting = {"tools": [{"name": "paint", "input_schema": SCHEMA}], "tool_choice": {"type": "tool", "name": "paint"}}
    picture = [{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}]}]
    streamed_or_not = [
        case(f"{name}{', streamed' * stream}", CHAT, method, status, stream=stream, **arguments)
        for stream in (False, True)
        for name, method, status, arguments in [
            ("chat", Caller.chat, 200, dict[str, Any]()),
            ("two choices", Caller.chat, 200, {"n": 2, "temperature": 0.5, "top_p": 0.01}),
            ("logprobs", Caller.chat, 200, {"logprobs": True, "top_logprobs": 1}),
            ("structured output", Caller.chat, 200, {"response_format": shaped, "max_tokens": 24}),
            ("tool call", Caller.chat, 200, TOOL),
            ("invalid chat", Caller.chat, 400, {"temperature": -1}),
            ("image for a text model", Caller.chat, 400, {"messages": picture}),
            ("chat with an unknown model", Caller.chat, 404, {"model": "absent"}),
            ("completion", Caller.complete, 200, {"stop": ["\n\n"], "echo": True}),
            ("token ids", Caller.complete, 200, {"prompt": [504, 2644, 314]}),
            ("prompt list", Caller.complete, 200, {"prompt": ["One, two,", "Monday, Tuesday,"]}),
            ("prompt that is too long", Caller.complete, 400, {"prompt": TOO_LONG}),
            ("message", Caller.message, 200, {"system": "Be brief."}),
            ("message with a tool", Caller.message, 200, painting | {"max_tokens": 24}),
            ("message that is too long", Caller.message, 400, {"system": TOO_LONG}),
            ("message to an unknown model", Caller.message, 404, {"model": "absent"}),
        ]
    ]
    return [
        *streamed_or_not,
        case("chat with usage", CHAT, Caller.chat, stream=True, stream_options={"include_usage": True}),
        Case("models", CHAT, lambda c: [m.to_dict() for m in c.openai.models.list() if m.id == CHAT]),
        Case("response", CHAT, lambda c: c.respond().to_dict()),
        Case("follow-up", CHAT, lambda c: c.respond(previous_response_id=c.respond().id).to_dict()),
        Case("response, streamed and retrieved", CHAT, Caller.response_stream),
        Case("background response", CHAT, Caller.background),
        Case("background response, streamed again", CHAT, Caller.background_stream),
        Case("cancelled response", CHAT, Caller.cancel),
        Case("cancelling too late", CHAT, lambda c: c.openai.responses.cancel(c.respond().id), 400),
        case("response that is too long", CHAT, Caller.respond, 400, input=TOO_LONG),
        case("follow-up of nothing", CHAT, Caller.respond, 404, previous_response_id="resp_0"),
        Case("count_tokens", CHAT, lambda c: c.anthropic.messages.count_tokens(model=CHAT, messages=TURN).to_dict()),
        post("/tokenize", CHAT, messages=TURN),
        post("/detokenize", CHAT, tokens=[504, 2644]),
        post("/v1/embeddings", CHAT, 404, input=PROMPT),
        case("embedding", EMBEDDER, Caller.embed, input=PROMPT),
        case("embeddings as floats", EMBEDDER, Caller.embed, input=[PROMPT, "Red."], encoding_format="float"),
        case("embedding of token ids", EMBEDDER, Caller.embed, input=[101, 2417, 102]),
        case("embedding that is too long", EMBEDDER, Caller.embed, 400, input="red " * 600),
        post("/v2/embed", EMBEDDER, texts=[PROMPT]),
        post("/pooling", EMBEDDER, input=PROMPT),
        post("/classify", RANKER, input=PROMPT),
        *[post(path, RANKER, queries=PROMPT, documents=PAIR["documents"]) for path in ("/score", "/v1/score")],
        *[post(path, RANKER, **PAIR) for path in ("/rerank", "/v1/rerank", "/v2/rerank")],
        post("/v1/rerank", RANKER, 400, query=PROMPT),
        case("transcription", WHISPER, Caller.hear, route="transcriptions"),
        case("transcription, streamed", WHISPER, Caller.hear, route="transcriptions", stream=True),
        case("translation", WHISPER, Caller.hear, route="translations"),
        case("not audio", WHISPER, Caller.hear, 400, route="transcriptions", file=("a.wav", b"text")),
    ]
