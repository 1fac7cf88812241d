"""Time bins. Only non-empty bins are members of a time mode, so an outlier adds one member."""

import re
from dataclasses import dataclass

import numpy as np
import polars as pl

from kge_pyg.errors import InputError

# For each unit: NumPy's unit code, its multiple, and the accepted spellings.
_UNITS = {
    "s": ("s", 1, "s|secs?|seconds?"),
    "min": ("m", 1, "m|mins?|minutes?"),
    "h": ("m", 60, "h|hrs?|hours?|hourly"),
    "d": ("D", 1, "d|days?|daily"),
    "w": ("D", 7, "w|wks?|weeks?|weekly"),
    "mo": ("M", 1, "mo|mons?|months?|monthly"),
    "y": ("Y", 1, "y|yrs?|years?|yearly"),
}
_FIRST_MONDAY = 4  # In days since 1970-01-01.


@dataclass(frozen=True)
class BinWidth:
    """A multiple of a calendar unit or, without `unit`, a width on a numeric axis.

    Bins have consecutive ordinals, so that differences between ordinals count the empty bins too.
    """

    count: float
    unit: str | None = None

    def __str__(self) -> str:
        return f"{self.count:g}{self.unit or ''}"

    def compute_ordinals(self, times: np.ndarray) -> np.ndarray:
        """Return the ordinal of the bin of each time. Weeks start on Monday."""
        if self.unit is None:
            return np.floor(times / self.count + 1e-9).astype(np.int64)
        dtype, width, origin = self._get_grid()
        return (times.astype("M8[s]").astype(dtype).view(np.int64) - origin) // width

    def format_bins(self, ordinals: np.ndarray) -> pl.Series:
        """Return the name of each bin, which is its start."""
        if self.unit is not None:
            dtype, width, origin = self._get_grid()
            starts = (ordinals * width + origin).astype(dtype)
        else:
            starts = (
                ordinals * int(self.count) if self.count.is_integer() else (ordinals * self.count).round(12)
            )
        return pl.Series(starts.astype(str)).str.replace("T", " ", literal=True)

    def _get_grid(self) -> tuple[str, int, int]:
        code, multiple, _ = _UNITS[str(self.unit)]
        return f"M8[{code}]", multiple * int(self.count), _FIRST_MONDAY * (self.unit == "w")


@dataclass(frozen=True)
class TimeAxis:
    """The ascending `ordinals` of the non-empty bins. The slice `inliers` excludes the outliers."""

    bin_width: BinWidth
    ordinals: np.ndarray
    inliers: slice


def parse_bin_width(text: str | float) -> BinWidth:
    """Parse a number, a unit, or both.

    >>> [str(parse_bin_width(text)) for text in ("15 minutes", "day", 0.5)]
    ['15min', '1d', '0.5']
    """
    if match := re.fullmatch(r"(\d{0,12}\.?\d{1,12})?\s*([A-Za-z]*)", str(text).strip()):
        count, word = float(match[1] or 1), match[2]
        if word == "M":
            raise InputError(f"The time bin {text!r} can mean minutes or months. Write min or mo.")
        units = (name for name, (*_, spellings) in _UNITS.items() if re.fullmatch(spellings, word.lower()))
        unit = next(units, None)
        if count > 0 and ((unit and count.is_integer() and count < 1e6) or (not word and match[1])):
            return BinWidth(count, unit)
    raise InputError(
        f"Expected a time bin such as 30s, 15min, 1h, 1d, 1w or 3mo, or a positive number; got {text!r}."
    )


def build_time_axis(times: np.ndarray, bin_width: BinWidth) -> tuple[TimeAxis, np.ndarray]:
    """Return the axis of `times`, and the index of each time's bin on it."""
    ordinals = bin_width.compute_ordinals(times)
    distinct_ordinals, indices = np.unique(ordinals, return_inverse=True)
    low, high = _compute_trimmed_range(ordinals)
    margin = max(2 * (high - low), 50)
    start, stop = np.searchsorted(distinct_ordinals, [low - margin, high + margin + 1]).tolist()
    return TimeAxis(bin_width, distinct_ordinals, slice(start, stop)), indices


def choose_bin_width(times: np.ndarray, *, is_calendar: bool) -> BinWidth:
    """Return the resolution of `times` if 10% of its bins are filled, else the finest width with 50%."""
    low, high = _compute_trimmed_range(times)
    inliers = np.unique(times[(low <= times) & (times <= high)])
    if is_calendar:
        tick, candidates = 1.0, [BinWidth(1.0, unit) for unit in _UNITS]
    else:
        finest = next((power for power in range(0, -9, -1) if (inliers == inliers.round(-power)).all()), -9)
        tick, candidates = 10.0**finest, [BinWidth(10.0**power) for power in range(finest, 19)]
    for bin_width in candidates:
        ordinals = bin_width.compute_ordinals(inliers)
        is_resolution = (ordinals != bin_width.compute_ordinals((inliers - tick).astype(inliers.dtype))).all()
        if len(np.unique(ordinals)) >= (0.1 if is_resolution else 0.5) * (ordinals[-1] - ordinals[0] + 1):
            break
    return bin_width


def _compute_trimmed_range(values: np.ndarray) -> np.ndarray:
    """Return the 5th and 95th percentile, with each value's multiplicity capped at the median one."""
    distinct, counts = np.unique(values, return_counts=True)
    cumulative = np.minimum(counts, np.median(counts)).cumsum()
    trimmed = max(cumulative[-1] // 20, int(cumulative[-1] > 4))
    return distinct[np.searchsorted(cumulative, [trimmed + 0.5, cumulative[-1] - trimmed - 0.25])]
