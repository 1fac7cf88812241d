"""Write a Matplotlib figure in the format that its suffix names."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from .atomic import PathLike, write_atomically
from .output_guard import PLOT_SUFFIXES, check_output_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@contextmanager
def write_figure(path: PathLike, width: float, height: float) -> Iterator[Figure]:
    """Yield a figure to draw on, and write it atomically. Its text is never parsed as math.

    Args:
        path: The output file, ending in one of `PLOT_SUFFIXES`.
        width: The width in inches.
        height: The height in inches.
    """
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    check_output_file(path, PLOT_SUFFIXES)
    with rc_context({"text.parse_math": False, "axes.grid": True, "grid.alpha": 0.3}):
        figure = Figure(figsize=(width, height), layout="constrained")
        yield figure
        with write_atomically(path) as temporary_path:
            figure.savefig(temporary_path, dpi=110)
