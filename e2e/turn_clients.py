"""Asks for a script in each API, and has the official client gather the stream by its own strict rules."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import anthropic
import openai

from servers import SERVED_NAME

PLACE = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
THINKING = {"chat_template_kwargs": {"enable_thinking": True}}
SYSTEM, LIMIT = "Answer briefly.", 900
Listener = Callable[[str], None]  # takes each piece of thought or text


@dataclass
class Turn:
    thought: str
    text: str
    calls: list[tuple[str, object]]
    ending: str | None
    prompt_tokens: int
    output_tokens: int


def chat(url: str, script: str, listen: Listener) -> Turn:
    request: dict[str, Any] = {
        "messages": [{"role": "system", "content": SYSTEM}, {"role": "user", "content": f"RECITE:{script}"}],
        "stream_options": {"include_usage": True},
    }
    extra: dict[str, Any] = {"tools": [{"type": "function", "function": {"name": "forecast", "parameters": PLACE}}]}
    if script == "json":
        extra = {"response_format": {"type": "json_schema", "json_schema": {"name": "place", "schema": PLACE}}}
    client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)
    with client.chat.completions.stream(
        model=SERVED_NAME, max_tokens=LIMIT, extra_body=THINKING | extra, **request
    ) as stream:
        for event in stream:
            for choice in event.chunk.choices if event.type == "chunk" else []:
                listen(choice.delta.content or getattr(choice.delta, "reasoning", None) or "")
        final = stream.get_final_completion()
    message, usage = final.choices[0].message, final.usage
    assert usage is not None, "the stream has no usage"
    calls = [(call.function.name, json.loads(call.function.arguments)) for call in message.tool_calls or []]
    thought, ending = getattr(message, "reasoning", ""), final.choices[0].finish_reason
    return Turn(thought, message.content or "", calls, ending, usage.prompt_tokens, usage.completion_tokens)


def messages(url: str, script: str, listen: Listener) -> Turn:
    request: dict[str, Any] = {
        "system": [{"type": "text", "text": text} for text in ("x-anthropic-billing-header: 1", SYSTEM)],
        "messages": [{"role": "user", "content": [{"type": "text", "text": t} for t in ("Hi.", f"RECITE:{script}")]}],
    }
    extra: dict[str, Any] = {"tools": [{"name": "forecast", "input_schema": PLACE}]}
    if script == "json":
        extra = {"output_config": {"format": {"type": "json_schema", "schema": PLACE}}}
    client = anthropic.Anthropic(base_url=url, api_key="unused", max_retries=0)
    with client.messages.stream(model=SERVED_NAME, max_tokens=LIMIT, extra_body=THINKING | extra, **request) as stream:
        for event in stream:
            listen(event.text if event.type == "text" else event.thinking if event.type == "thinking" else "")
        final = stream.get_final_message()
    usage = final.usage
    return Turn(
        "".join(block.thinking for block in final.content if block.type == "thinking"),
        "".join(block.text for block in final.content if block.type == "text"),
        [(block.name, block.input) for block in final.content if block.type == "tool_use"],
        final.stop_reason,
        usage.input_tokens + (usage.cache_read_input_tokens or 0) + (usage.cache_creation_input_tokens or 0),
        usage.output_tokens,
    )


def responses(url: str, script: str, listen: Listener) -> Turn:
    request: dict[str, Any] = {"instructions": SYSTEM, "input": f"RECITE:{script}", "max_output_tokens": LIMIT}
    extra: dict[str, Any] = {"tools": [{"type": "function", "name": "forecast", "parameters": PLACE}]}
    if script == "json":
        extra = {"text": {"format": {"type": "json_schema", "name": "place", "schema": PLACE}}}
    client = openai.OpenAI(base_url=url + "/v1", api_key="unused", max_retries=0)
    numbers, text = [], ""
    with client.responses.stream(model=SERVED_NAME, extra_body=THINKING | extra, **request) as stream:
        for event in stream:
            numbers.append(event.sequence_number)
            text += event.delta if event.type == "response.output_text.delta" else ""
            listen(getattr(event, "delta", ""))
        final = stream.get_final_response()
    assert numbers == list(range(len(numbers))), f"the sequence numbers are {numbers}"
    assert text == final.output_text and final.usage is not None, f"{text!r} was streamed, and then {final}"
    return Turn(
        "".join(part.text for item in final.output if item.type == "reasoning" for part in item.content or []),
        text,
        [(item.name, json.loads(item.arguments)) for item in final.output if item.type == "function_call"],
        final.status,
        final.usage.input_tokens,
        final.usage.output_tokens,
    )


APIS = [chat, messages, responses]
