"""Tensor and array operations that know no model. A Numba kernel has a torch form as its fallback."""
