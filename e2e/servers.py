"""Starts and stops the servers of the end-to-end checks, all on loopback."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
REVISION = "12fd25f77366fa6b3b4b768ec3050bf629380bac"  # The checks' thresholds hold for these weights.
SERVED_NAME = "smol"
UNSPLIT = "routing: {split: never}"  # Most checks compare what one replica has done.
HAS_AVX512 = "avx512" in Path("/proc/cpuinfo").read_text()
DTYPE = "bfloat16" if HAS_AVX512 else "float32"  # without it, BF16 prefills several times slower


def require(condition: bool, complaint: str) -> None:
    if not condition:
        raise SystemExit(f"FAILED: {complaint}")


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


def get(url: str) -> str:
    with urllib.request.urlopen(url, timeout=30) as reply:
        return str(reply.read().decode())


def post(url: str, body: Mapping[str, object]) -> Any:
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Content-Type": "application/json"})
    with urllib.request.urlopen(request, timeout=600) as reply:
        return json.load(reply)


def metric(url: str, name: str) -> float:
    """Sums the series of one name at url's /metrics."""
    lines = get(url + "/metrics").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith((name + "{", name + " ")))


class Backend(Protocol):
    url: str

    def wait(self) -> None: ...


class Server:
    """A command in a process group of its own, started at once."""

    def __init__(
        self, command: Sequence[str | Path], url: str, log: Path, env: Mapping[str, str] | None = None
    ) -> None:
        self.command, self.url, self.log, self.env = command, url, log, env
        self.start()

    def start(self) -> None:
        with self.log.open("a") as log:
            self.process = subprocess.Popen(self.command, stdout=log, stderr=log, env=self.env, process_group=0)

    def wait(self, path: str = "/health") -> None:
        deadline = time.monotonic() + 600
        while self.process.poll() is None and time.monotonic() < deadline:
            with contextlib.suppress(OSError):
                get(self.url + path)
                self.pin()
                return
            time.sleep(0.2)
        require(False, f"{self.command[0]} did not start:\n{self.log.read_text()[-4000:]}")

    def print_errors(self) -> None:
        """Shows why an engine has died, before its log is deleted."""
        errors = [line for line in self.log.read_text().splitlines() if " ERROR " in line]
        if errors:
            print(f"The first errors of {self.url}:", *errors[:100], sep="\n")

    def pin(self) -> None:
        """Gives each thread back to the replica's own core, since NIXL moves every replica's worker to the last one."""
        if not self.env or "VLLM_NIXL_SIDE_CHANNEL_PORT" not in self.env:
            return
        for thread in Path("/proc").glob("[0-9]*/task/*"):
            with contextlib.suppress(OSError):
                if os.getpgid(int(thread.name)) == self.process.pid:
                    os.sched_setaffinity(int(thread.name), {int(self.env["VLLM_CPU_OMP_THREADS_BIND"])})

    def kill(self) -> None:
        """Sends SIGKILL to every process of the group."""
        if self.process.returncode is None:
            os.killpg(self.process.pid, signal.SIGKILL)
            self.process.wait()


@dataclass
class Gateway:
    url: str
    admin: str
    log: Path

    def replicas(self) -> list[dict[str, Any]]:
        return list(json.loads(get(self.admin + "/api/replicas")))

    def record(self, request: str) -> dict[str, Any]:
        """Returns what the gateway knows of a request. That comes a moment after its answer."""
        for _ in range(50):
            with contextlib.suppress(urllib.error.HTTPError):
                return dict(json.loads(get(f"{self.admin}/api/requests/{request}")))
            time.sleep(0.02)
        raise SystemExit(f"FAILED: the gateway has no record of {request}")

    def wait(self) -> None:
        """Waits until every replica is healthy."""
        deadline = time.monotonic() + 60
        while not all(r["state"] == "healthy" and r["kv_usage"] is not None for r in self.replicas()):
            require(time.monotonic() < deadline, f"the replicas are not healthy: {self.replicas()}")
            time.sleep(0.2)


@dataclass
class Lab:
    """Starts servers, and kills those that remain when cleanup closes."""

    router: Path
    folder: Path
    cleanup: contextlib.ExitStack

    def start(self, command: Sequence[str | Path], address: str, env: Mapping[str, str] | None = None) -> Server:
        server = Server(command, f"http://{address}", self.folder / f"{address.split(':')[1]}.log", env)
        self.cleanup.callback(server.kill)
        self.cleanup.push(lambda failure, *_: server.print_errors() if failure else None)
        return server

    def vllm(
        self, slot: int, *flags: str, model: str = MODEL, name: str = SERVED_NAME, more: Mapping[str, str] | None = None
    ) -> Server:
        """Starts a replica on one core, without waiting for it."""
        address, cores = free_address(), sorted(os.sched_getaffinity(0))
        env = os.environ | {
            **(more or {}),
            "VLLM_NO_USAGE_STATS": "1",
            "VLLM_ENABLE_RESPONSES_API_STORE": "1",
            "VLLM_HOST_IP": "127.0.0.1",
            "GLOO_SOCKET_IFNAME": "lo",
            "VLLM_CPU_KVCACHE_SPACE": "1",
            "VLLM_CPU_OMP_THREADS_BIND": str(cores[slot % len(cores)]),
            "TORCHDYNAMO_DISABLE": "1",  # or the first request for log probabilities runs a C++ compiler for a minute
            "PYTHONDONTWRITEBYTECODE": "",  # three processes import PyTorch at every start
        }
        command: list[str | Path] = [Path(sys.executable).with_name("vllm"), "serve", model]
        command += ["--served-model-name", name, "--host", "127.0.0.1", "--port", address.split(":")[1]]
        command += ["--dtype", DTYPE, "--enforce-eager", "--enable-prompt-tokens-details", *flags]
        if model == MODEL:
            command += ["--revision", REVISION, "--worker-extension-cls", "cache_rounding.CacheRounding"]
            paths = [str(Path(__file__).parent), env.get("PYTHONPATH")]
            env |= {"PYTHONPATH": os.pathsep.join(filter(None, paths)), "VLLM_SERVER_DEV_MODE": "1"}
        return self.start(command, address, env)

    @contextlib.contextmanager
    def gateway(self, replicas: Sequence[Backend], settings: str = UNSPLIT, listed: bool = False) -> Iterator[Gateway]:
        """Runs router serve with the settings of a YAML text. Its replicas are flags, unless that text lists them."""
        client, admin = free_address(), free_address()
        for replica in replicas:
            replica.wait()
        flags = [] if listed else [f"--backend={replica.url}" for replica in replicas]
        if settings:
            (self.folder / "router.yaml").write_text(settings)
            flags.append(f"--config={self.folder / 'router.yaml'}")
        server = self.start([self.router, "serve", "--listen", client, "--admin-listen", admin, *flags], admin)
        server.wait("/readyz")
        gateway = Gateway(f"http://{client}", server.url, server.log)
        gateway.wait()
        try:
            yield gateway
        except BaseException:
            print(f"The gateway's log ends:\n{server.log.read_text()[-3000:]}")
            raise
        finally:
            server.kill()
