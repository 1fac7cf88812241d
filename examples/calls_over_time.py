"""Recover a hospital's shifts, and detect one anomaly, from a log of caller, callee and time."""

import numpy as np
import polars as pl

from kge_pyg import decompose

rng, calls = np.random.default_rng(0), []
for team, first_hour in (("day", 6), ("evening", 14), ("night", 22)):
    for _ in range(2000):
        caller, callee = (f"{team} {index}" for index in rng.choice(8, 2, replace=False))
        minutes = 60 * (24 * rng.integers(14) + first_hour) + rng.integers(8 * 60)
        calls.append((caller, callee, str(np.datetime64("2024-03-04T00:00") + minutes)))
calls += [("day 3", "night 5", "2024-03-12T03:10")] * 40

table = pl.DataFrame(calls, schema=["caller", "callee", "time"], orient="row")
result = decompose(table, "caller,callee,time", time_bin="1h", rank=3, nonnegative=True, out="calls")

for (component,), group in result.groups.filter(mode="caller").group_by("component", maintain_order=True):
    print(f"Group {component}:", ", ".join(sorted(group["member"])))
print("Most suspicious:", *result.anomalies.row(0)[:3])
print("See calls/report.html")
