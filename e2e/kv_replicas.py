"""Starts replicas that publish KV events and exchange KV over NIXL, with a cache that is quick to fill."""

import json
import random
import subprocess
from pathlib import Path

from servers import Lab, Server, free_address

BLOCK, BLOCKS = 128, 48
WORDS = "river stone window garden market letter morning bridge yellow quiet walks finds over under the a and with"


def prose(rng: random.Random, tokens: int) -> str:
    """Each word is one token."""
    return " ".join(rng.choices(WORDS.split(), k=tokens))


def start(lab: Lab, slot: int, *flags: str) -> Server:
    nixl = subprocess.check_output([Path(__file__).with_name("install_nixl.sh")], text=True).strip()
    events = {
        "enable_kv_cache_events": True,
        "endpoint": f"tcp://{free_address()}*",  # vLLM listens only with a *, and ZeroMQ ignores one after the port
        "replay_endpoint": f"tcp://{free_address()}",
    }
    transfer = {"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}
    env = {
        "PYTHONPATH": nixl,
        "UCX_TLS": "tcp,self",
        "UCX_NET_DEVICES": "lo",
        "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1",
        "VLLM_NIXL_SIDE_CHANNEL_PORT": free_address().split(":")[1],
    }
    own = [f"--kv-events-config={json.dumps(events)}", f"--kv-transfer-config={json.dumps(transfer)}"]
    return lab.vllm(slot, f"--num-gpu-blocks-override={BLOCKS}", *own, *flags, more=env)


def restart(replica: Server) -> None:
    replica.kill()
    replica.start()
    replica.wait()
