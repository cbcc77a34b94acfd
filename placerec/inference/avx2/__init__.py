"""Matrix products in 8 and 16 bits, for x86 CPUs that have AVX2 and nothing newer.

There, OpenVINO's int8 is no faster than its float32, and ONNX Runtime's is under twice as fast, since it widens each
product to 32 bits. Here, operands are scaled by their norms, so that narrow sums cannot overflow: bytes are 3 times as
fast as float32, and int16 is 1.5 times as fast.
"""

from placerec.inference.avx2.attention import self_attention
from placerec.inference.avx2.products import Linear

__all__ = ["Linear", "self_attention"]
