"""The instructions that the fast routes may use on this CPU."""

import os

import torch

# By torch's names: what each older value of ONEDNN_MAX_CPU_ISA takes from OpenVINO and torch.
_HIDDEN = {
    "AVX512_CORE_VNNI": {"avx512_bf16"},
    "AVX2_VNNI": {"avx512_bf16", "avx512_vnni", "avx512_f"},
    "AVX512_CORE": {"avx512_bf16", "avx512_vnni", "avx_vnni"},
    "AVX2": {"avx512_bf16", "avx512_vnni", "avx_vnni", "avx512_f"},
    **{name: {"avx512_bf16", "avx512_vnni", "avx_vnni", "avx512_f", "avx2"} for name in ("AVX", "SSE41")},
}


def cpu_has(*extensions: str) -> bool:
    """Whether any of these is there, and not ruled out by oneDNN's environment variable."""
    hidden = _HIDDEN.get(os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper(), set())
    return any(torch.cpu.get_capabilities().get(name) for name in set(extensions) - hidden)


def has_fast_int8() -> bool:
    """Whether this CPU has VNNI. Older x86 instructions saturate their 16-bit sums."""
    return cpu_has("avx512_vnni", "avx_vnni")


def has_avx2_alone() -> bool:
    """Whether AVX2 is the best there is."""
    return cpu_has("avx2") and not cpu_has("avx512_f", "avx_vnni")
