"""Runs the real coding agents, set up as docs/agents.md says, with and without deaths. Start it with agents.sh."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

import scripts
from fronts import Front, Trigger
from servers import SERVED_NAME, Lab, Server, metric, require

CONTEXT, OUTPUT = 131072, 1024
Command = tuple[list[str], dict[str, str]]  # arguments, to which the task is added, and environment


def claude(url: str, _: Path) -> Command:
    env = {f"ANTHROPIC_DEFAULT_{size}_MODEL": SERVED_NAME for size in ("HAIKU", "SONNET", "OPUS")} | {
        "ANTHROPIC_BASE_URL": url,
        "ANTHROPIC_AUTH_TOKEN": "unused",
        "ANTHROPIC_MODEL": SERVED_NAME,
        "CLAUDE_CODE_MAX_CONTEXT_TOKENS": str(CONTEXT),
        "CLAUDE_CODE_MAX_OUTPUT_TOKENS": str(OUTPUT),
        "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
    }
    return ["@anthropic-ai/claude-code-linux-x64/claude", "--allowedTools=Bash", "--print"], env


def codex(url: str, home: Path) -> Command:
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(f"""
        model = "{SERVED_NAME}"
        model_provider = "kvrouter"
        model_context_window = {CONTEXT}
        web_search = "disabled"
        [model_providers.kvrouter]
        name = "kvrouter"
        base_url = "{url}/v1"
        env_key = "KVROUTER_KEY"
        wire_api = "responses"
    """)
    program = "@openai/codex-linux-x64/vendor/x86_64-unknown-linux-musl/bin/codex"
    return [program, "exec", "--skip-git-repo-check", "--sandbox=workspace-write"], {"KVROUTER_KEY": "unused"}


def opencode(url: str, home: Path) -> Command:
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{url}/v1", "apiKey": "unused"},
        "models": {SERVED_NAME: {"limit": {"context": CONTEXT, "output": OUTPUT}}},
    }
    settings = {"model": f"kvrouter/{SERVED_NAME}", "provider": {"kvrouter": provider}}
    (home / "task/opencode.json").write_text(json.dumps(settings))
    return ["opencode-linux-x64/bin/opencode", "run", "--title=task"], {"OPENCODE_DISABLE_MODELS_FETCH": "1"}


def run(lab: Lab, replica: Server, programs: Path, agent: Callable[[str, Path], Command], words: list[bytes]) -> int:
    """Has a replica die as it sends each of the words, and returns how many requests the agent made."""
    name = agent.__name__
    home = lab.folder / f"{name}-{len(words)}"
    (home / "task").mkdir(parents=True)

    def sends(word: bytes) -> Callable[[bytes], bool]:
        def holds(reply: bytes) -> bool:
            event = reply.rpartition(b"data: ")[2]
            return word in event and b'"delta":' in event

        return holds

    trigger = Trigger([sends(word) for word in words], closes_port=True)
    with lab.gateway([Front(replica, trigger) for _ in range(len(words) + 2)]) as gateway:
        (program, *arguments), env = agent(gateway.url, home)
        done = subprocess.run(
            [programs / program, *arguments, f"Write proof.txt. RECITE:{name}"],
            env=env | {"HOME": str(home), "PATH": os.defpath},
            cwd=home / "task",
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
        )
        time.sleep(0.5)  # A request is counted just after its answer.
        finished = done.returncode == 0 and scripts.CONCLUSION.text in done.stdout
        require(finished and (home / "task/proof.txt").exists(), f"{name}:\n{done.stdout}\n{done.stderr[-3000:]}")
        require(not trigger.conditions, f"{name}: {len(trigger.conditions)} replicas did not die")
        require(metric(gateway.admin, "router_resumes_total") == len(words), f"{name}: not every death was resumed")
        repeated = [line for line in gateway.log.read_text().splitlines() if "generated again" in line]
        require(all("cannot continue a thought" in line for line in repeated), f"{name}: {repeated}")
        return round(metric(gateway.admin, "router_requests_total"))


def main() -> None:
    folder, programs, *chosen = sys.argv[1:]
    require([name for _, name in socket.if_nameindex()] == ["lo"], "the network must have only loopback")
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))  # so that the servers are stopped
    with contextlib.ExitStack() as cleanup:
        lab = Lab(Path(folder, "router"), Path(folder), cleanup)
        replica = lab.vllm(0, "--max-model-len=8192", *scripts.flags(lab.folder, thinks=True))
        for agent in claude, codex, opencode:
            if chosen and agent.__name__ not in chosen:
                continue
            usual = run(lab, replica, Path(programs), agent, [])
            # In the first turn's text, in its call, in the second turn's thought, and in its text.
            requests = run(lab, replica, Path(programs), agent, [b" command", b"proof", b" over", b" nothing"])
            require(requests == usual, f"{agent.__name__} made {requests} requests, and {usual} without deaths")
            print(f"{agent.__name__} finished its task through 4 deaths, with its usual {usual} requests.")


if __name__ == "__main__":
    main()
