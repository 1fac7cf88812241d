"""Random numbers inside kernels. Each work item has its own stream, so the thread count changes no result."""

import numpy as np

from kge_pyg.ops.kernels import jit

_INCREMENT = np.uint64(0x9E3779B97F4A7C15)


@jit()
def _mix_bits(bits: np.uint64) -> np.uint64:
    """Apply the output function of SplitMix64 (Steele et al. 2014)."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


@jit()
def seed_stream(seed: int, stream_index: int) -> np.uint64:
    """Return the initial state of stream `stream_index` of `seed`."""
    return _mix_bits(_mix_bits(np.uint64(seed)) + _INCREMENT * np.uint64(stream_index))


@jit()
def draw_uniform(state: np.uint64) -> tuple[np.uint64, float]:
    """Return the next state and a uniform sample from [0, 1)."""
    state += _INCREMENT
    return state, np.int64(_mix_bits(state) >> np.uint64(11)) * 2.0**-53
