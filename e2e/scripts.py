"""What the reciter says, and the flags that turn a SmolLM2 replica into one that can think and call tools."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from huggingface_hub import hf_hub_download

from servers import MODEL, REVISION

# Four tokens that SmolLM2 never writes become the markers that vLLM's parsers look for.
MARKERS = {
    "<issue_start>": "<think>",
    "<issue_comment>": "</think>",
    "<jupyter_start>": "<tool_call>",
    "<jupyter_text>": "</tool_call>",
}
PROOF = "echo finished > proof.txt"


@dataclass(frozen=True)
class Script:
    thought: str
    text: str
    calls: list[tuple[str, Mapping[str, str]]] = field(default_factory=list)

    def render(self, parser: str) -> str:
        """Returns the answer as a model for this tool parser writes it."""
        answer = f"<think>\n{self.thought}\n</think>\n\n{self.text}"
        for name, arguments in self.calls:
            call = json.dumps({"name": name, "arguments": arguments}, ensure_ascii=False)
            if parser == "qwen3_coder":
                values = "".join(f"<parameter={key}>\n{value}\n</parameter>\n" for key, value in arguments.items())
                call = f"<function={name}>\n{values}</function>"
            answer += f"\n<tool_call>\n{call}\n</tool_call>"
        return answer


def counting(word: str) -> str:
    return " ".join(f"{word} {n}" for n in range(100))


THOUGHT = "The user wants two forecasts, one for Zürich and one for 東京."
PLAN = "I will write the file now, with one command in the shell."
# A prompt names one as RECITE:name.
SCRIPTS = {
    "text": Script(THOUGHT, "Zürich is grey today.\n\n東京 has sun 🌞, and later rain."),
    "calls": Script(THOUGHT, "I will look both up.", [("forecast", {"city": c}) for c in ("Zürich", "東京")]),
    "json": Script(THOUGHT, '{"city": "Zürich, or else 東京"}'),
    "long_thought": Script(counting("step"), "Done."),
    "long_text": Script("Short.", counting("line")),
    "long_call": Script("Short.", "Looking.", [("forecast", {"city": counting("town")})]),
    "claude": Script("A shell can do that.", PLAN, [("Bash", {"command": PROOF})]),
    "codex": Script("A shell can do that.", PLAN, [("exec_command", {"cmd": PROOF})]),
    "opencode": Script("A shell can do that.", PLAN, [("bash", {"command": PROOF, "description": "Write it"})]),
}
# This follows a tool's result, whichever script the prompt names.
CONCLUSION = Script("The tool has run, so the task is over.", "The task is finished, and nothing went wrong.")


def flags(folder: Path, parser: str = "hermes", thinks: bool = False) -> list[str]:
    """Unless a request or thinks turns thinking on, such a replica renders and answers as a plain SmolLM2 does."""
    tokenizer = json.loads(Path(hf_hub_download(MODEL, "tokenizer.json", revision=REVISION)).read_text())
    words = tokenizer["model"]["vocab"]
    for added in tokenizer["added_tokens"]:
        if added["content"] in MARKERS:
            added["special"] = False
            added["content"] = MARKERS[added["content"]]
    tokenizer["model"]["vocab"] = {MARKERS.get(word, word): number for word, number in words.items()}
    here, target = Path(__file__).parent, folder / "tokenizer"
    if not target.exists():
        target.mkdir()
        shutil.copy(hf_hub_download(MODEL, "config.json", revision=REVISION), target)
        (target / "tokenizer.json").write_text(json.dumps(tokenizer))
        settings = {"tokenizer_class": "PreTrainedTokenizerFast", "eos_token": "<|im_end|>"}
        (target / "tokenizer_config.json").write_text(json.dumps(settings))
    return [
        f"--tokenizer={target}",
        f"--chat-template={here / 'template.jinja'}",
        f"--default-chat-template-kwargs={json.dumps({'enable_thinking': thinks})}",
        "--reasoning-parser=qwen3",
        "--enable-auto-tool-choice",
        f"--tool-call-parser={parser}",
        f"--tool-parser-plugin={here / 'reciter.py'}",
    ]
