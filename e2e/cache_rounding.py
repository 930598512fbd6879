"""A worker extension for vLLM on a CPU, which rounds keys and values on their way into the KV cache.

It spoils a running replica without a restart, and stands in for a backend whose prefill does not read the cache.
"""

from typing import Any

import torch
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackendImpl

STORE, ATTEND = CPUAttentionBackendImpl.do_kv_cache_update, CPUAttentionBackendImpl.forward
FP8_MAX = torch.finfo(torch.float8_e4m3fn).max


class CacheRounding:
    """Its methods are called through /collective_rpc, which passes strings."""

    def round_cache(self, scale: str, when: str) -> None:
        """Rounds to FP8 E4M3 at a scale: "before" attention reads what a step has computed, "after" it, or "never"."""

        def rounded(tensor: torch.Tensor) -> torch.Tensor:
            scaled = (tensor / float(scale)).clamp(-FP8_MAX, FP8_MAX)
            return scaled.to(torch.float8_e4m3fn).to(tensor.dtype) * float(scale)

        def store(impl: Any, layer: Any, key: Any, value: Any, cache: Any, slots: Any) -> None:
            STORE(impl, layer, rounded(key), rounded(value), cache, slots)

        def attend(
            impl: Any, layer: Any, query: Any, key: Any, value: Any, cache: Any, step: Any, *more: Any, **named: Any
        ) -> torch.Tensor:
            output = ATTEND(impl, layer, query, key, value, cache, step, *more, **named)
            if step is not None:
                store(impl, layer, key, value, cache, step.slot_mapping)
            return output

        backend: Any = CPUAttentionBackendImpl
        backend.do_kv_cache_update = store if when == "before" else STORE
        backend.forward = attend if when == "after" else ATTEND
