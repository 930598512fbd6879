"""A small BF16 replica beside a larger FP8 one: what does not fit the first is answered by the second."""

import openai

import quality
from servers import HAS_AVX512, SERVED_NAME, Gateway, Lab, Server, metric, require

SMALL, LARGE = 2048, 8192
MAX_TOKENS = 40


def ask(gateway: Gateway, digits: int) -> str:
    """Returns the pool that began the answer. Each digit is a token, so the prompt is longer than it looks."""
    client = openai.OpenAI(base_url=gateway.url + "/v1", api_key="unused", max_retries=0, timeout=300)
    with client.completions.create(
        model=SERVED_NAME,
        prompt=("31415" * digits)[:digits],
        temperature=0,
        max_tokens=MAX_TOKENS,
        stream=True,
        stream_options={"include_usage": True},
        extra_body={"ignore_eos": True},
    ) as stream:
        usage = list(stream)[-1].usage
    assert usage is not None, "the stream has no usage"
    require((usage.prompt_tokens, usage.completion_tokens) == (digits, MAX_TOKENS), f"{digits} digits gave {usage}")
    return stream.response.headers["X-Router-Pool"]


def check(lab: Lab, small: Server, slot: int, full: bool) -> None:
    dtype, pool = "fp8", "fp8"
    if not HAS_AVX512:
        print("This CPU lacks AVX-512, which an FP8 cache needs, so both replicas are in the bf16 pool.")
        dtype, pool = "auto", "bf16"
    large = lab.vllm(slot, f"--max-model-len={LARGE}", f"--kv-cache-dtype={dtype}")
    with lab.gateway([small, large]) as gateway:
        found = {r["url"]: (r["pool"], r["max_model_len"]) for r in gateway.replicas()}
        require(found == {small.url: ("bf16", SMALL), large.url: (pool, LARGE)}, f"the gateway read {found}")
        require(ask(gateway, SMALL - 10) == "bf16", "a short prompt did not begin on BF16")
        resumes = metric(gateway.admin, "router_resumes_total")
        require(resumes == 1 or pool == "bf16", "the answer that was cut at the limit was not resumed")
        require(ask(gateway, SMALL + 100) == pool, "a long prompt did not reach the larger replica")
    if HAS_AVX512:
        quality.check_fp8(lab, small, large, full)
    large.kill()
    print(f"An answer cut at {SMALL} tokens and a longer prompt were both completed by the {pool} replica.")
