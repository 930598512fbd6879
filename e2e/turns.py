"""Breaks turns that think, call tools or give JSON, and compares what the official clients get with the script."""

import functools
import threading
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import scripts
from fronts import Front, Trigger
from servers import Lab, Server, metric, post, require
from turn_clients import APIS, Turn

SEAM_TOKENS = 3  # by which the answer so far may differ in length when it is read as a prompt


def ignore(_: str) -> None:
    pass


def compare(what: str, got: Turn, script: str, whole: Turn | None = None) -> None:
    want = scripts.SCRIPTS[script]
    right = (got.thought.strip(), got.text.strip(), got.calls) == (want.thought, want.text, want.calls)
    require(right and got.ending not in (None, "length", "max_tokens", "incomplete"), f"{what}: {got}")
    if whole is not None:
        right = (got.ending, got.prompt_tokens) == (whole.ending, whole.prompt_tokens)
        require(right and abs(got.output_tokens - whole.output_tokens) <= SEAM_TOKENS, f"{what}: {got}, not {whole}")


def check_cuts(lab: Lab, replica: Server, points: int) -> None:
    """Breaks each kind of turn at so many evenly spaced events."""
    trigger, events = Trigger(), [0]

    def reaches(event: float, reply: bytes) -> bool:
        events[0] = reply.count(b"data: ")
        return events[0] >= event

    with lab.gateway([Front(replica, trigger) for _ in range(3)]) as gateway:
        for api in APIS:
            for script in "text", "calls", "json":
                trigger.conditions[:] = [functools.partial(reaches, float("inf"))]
                whole = api(gateway.url, script, ignore)
                compare(f"{api.__name__}, {script}", whole, script)
                for event in [events[0] * (point + 1) // (points + 1) for point in range(points)]:
                    what = f"{api.__name__}, {script}, broken at event {event}"
                    trigger.conditions[:] = [functools.partial(reaches, event)]
                    compare(what, api(gateway.url, script, ignore), script, whole)
                    require(not trigger.conditions, f"{what}: the stream did not break")
        # The reciter would also get through by saying everything again, which a real model would not.
        repeated = [line for line in gateway.log.read_text().splitlines() if "generated again" in line]
        unexpected = [line for line in repeated if "cannot continue a thought" not in line]
        require(not unexpected, f"answers were not continued: {unexpected}")
    print(f"{9 * points} of {9 * points} broken turns arrived whole.")


def check_kill(lab: Lab, victim: Server, survivor: Server) -> None:
    """Sends SIGKILL to a replica while it has a thought, a text and a call under way in each API."""
    cases = [(api, script) for api in APIS for script in ("long_thought", "long_text", "long_call")]
    under_way = threading.Semaphore(0)

    def run(url: str, number: int) -> None:
        api, script = cases[number]
        heard = [""]

        def listen(piece: str) -> None:
            before, heard[0] = heard[0], heard[0] + piece
            if any(word in heard[0] and word not in before for word in ("step 2", "line 2", "Looking")):
                under_way.release()

        compare(f"{api.__name__}, {script}", api(url, script, listen), script)

    with lab.gateway([victim, survivor]) as gateway, ThreadPoolExecutor(len(cases)) as pool:
        spare = next(replica["id"] for replica in gateway.replicas() if replica["url"] == survivor.url)
        post(f"{gateway.admin}/api/replicas/{spare}/drain", {})
        runs = [pool.submit(run, gateway.url, number) for number in range(len(cases))]
        require(all(under_way.acquire(timeout=120) for _ in cases), "the turns did not begin")
        post(f"{gateway.admin}/api/replicas/{spare}/resume", {})
        time.sleep(0.5)  # The calls begin meanwhile, unseen.
        victim.kill()
        for each in runs:
            each.result()
        resumed = metric(gateway.admin, "router_resumes_total")
        require(resumed == len(cases), f"only {resumed:.0f} turns were under way at the kill")
    print(f"{len(cases)} of {len(cases)} turns survived a SIGKILL.")


def check(lab: Lab, replicas: Sequence[Server], full: bool) -> None:
    """The replicas must have been started with scripts.flags. The full form adds one with another parser."""
    if not full:
        check_cuts(lab, replicas[0], points=3)
        return
    other = lab.vllm(1, "--max-model-len=2048", *scripts.flags(lab.folder, "qwen3_coder"))
    for replica in replicas[0], other:
        check_cuts(lab, replica, points=8)
    check_kill(lab, other, replicas[0])
