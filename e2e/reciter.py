"""A vLLM plugin with which the model recites the script that its prompt names. Other requests are left alone.

No model that thinks and calls tools runs on two cores. So the engine prefills the prompt, and the script's tokens stand
in for those that it would decode. Rendering, parsers, events and usage are vLLM's own. If the turn so far is not the
start of the script, the model says DERAILED, so that a wrong continuation shows.
"""

import asyncio
import copy
import importlib
import re
import sys
from collections.abc import AsyncIterator
from typing import Any

from scripts import CONCLUSION, SCRIPTS

PARSER = "qwen3_coder" if "--tool-call-parser=qwen3_coder" in sys.argv else "hermes"
SECONDS_A_TOKEN = 0.01
LONG_SCRIPT, LONG_SLOWDOWN = 200, 4  # A long answer must outlast the other turns' prefills, to be broken with them.
Engine = importlib.import_module("vllm.v1.engine.async_llm").AsyncLLM  # so that mypy need not read all of vLLM
real_generate = Engine.generate


def rest_of_script(prompt: str, has_grammar: bool) -> str | None:
    names = re.findall(r"RECITE:(\w+)", prompt)
    if not names:
        return None
    history, _, said = prompt.rpartition("<|im_start|>assistant\n")
    over = "<|im_start|>tool\n" in history or (SCRIPTS[names[-1]].calls and "<|im_start|>tools\n" not in history)
    script = (CONCLUSION if over else SCRIPTS[names[-1]]).render(PARSER)
    restarts = has_grammar and said.partition("</think>")[2].strip()
    return script[len(said) :] if script.startswith(said) and not restarts else "DERAILED"


async def generate(self: Any, prompt: Any, params: Any, *others: Any, **named: Any) -> AsyncIterator[Any]:
    ids = prompt.get("prompt_token_ids") if isinstance(prompt, dict) else None
    rest = rest_of_script(self.tokenizer.decode(ids or []), params.structured_outputs is not None)
    if rest is None:
        async for output in real_generate(self, prompt, params, *others, **named):
            yield output
        return
    limit, prefill = params.max_tokens, copy.copy(params)
    prefill.max_tokens, prefill.structured_outputs = 1, None
    real = [output async for output in real_generate(self, prompt, prefill, *others, **named)][-1]
    tokens = [*self.tokenizer.encode(rest, add_special_tokens=False), self.tokenizer.eos_token_id]
    count, sent, sent_text = min(limit, len(tokens)), 0, ""
    for end in range(1, count + 1) if params.output_kind.name == "DELTA" else [count]:
        text = self.tokenizer.decode(tokens[: min(end, len(tokens) - 1)]).rstrip("\ufffd")
        output, choice = copy.copy(real), copy.copy(real.outputs[0])
        choice.token_ids, choice.text = tokens[sent:end], text[len(sent_text) :]
        choice.finish_reason = None if end < count else "stop" if count == len(tokens) else "length"
        output.outputs, output.finished, sent, sent_text = [choice], end == count, end, text
        yield output
        await asyncio.sleep(SECONDS_A_TOKEN * (LONG_SLOWDOWN if count > LONG_SCRIPT else 1))


Engine.generate = generate
