"""Alternating least squares against pyttb.cp_als on darpa, from the same initialization to the same fit.

python benchmarks/tensor_speed.py --data DIRECTORY [--rank 16] [--sweeps 50]

Both get a tensor that is already in memory. Our time includes sorting its cells by each mode.
Each time is the median of three runs.
"""

import time

import numpy as np
import pyttb
from common import create_parser, print_row, time_call
from threadpoolctl import threadpool_limits

from kge_pyg.files import convert_to_table
from kge_pyg.tensor.construction import build_tensor
from kge_pyg.tensor.options import DecomposeOptions
from kge_pyg.tensor.parafac import iterate_least_squares
from kge_pyg.tensor.sparse import SparseTensor, copy_aligned


def fit_factors(tensor, initial_factors, target_fit, max_sweeps):
    unsorted = SparseTensor(tensor.indices, tensor.values, tensor.shape)
    with threadpool_limits(1, "blas"):  # as `parafac` does
        for sweeps, fit in enumerate(
            iterate_least_squares(unsorted, copy_aligned(np.concatenate(initial_factors))), 1
        ):
            if fit >= target_fit - 1e-6 or sweeps == max_sweeps:
                break
    return fit, sweeps


def time_median_call(*arguments, **keywords):
    time.sleep(0.3)  # The other library's idle threads busy-wait briefly.
    return sorted((time_call(*arguments, **keywords) for _ in range(3)), key=lambda run: run[1])[1]


if __name__ == "__main__":
    parser = create_parser(__doc__, require_data=True)
    parser.add_argument("--rank", type=int, default=16)
    parser.add_argument("--sweeps", type=int, default=50, help="the maximum number of pyttb's sweeps")
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    table = convert_to_table(arguments.data / "darpa" / "connections.tsv.gz", header=True)
    tensor, _ = build_tensor(table, DecomposeOptions("source,target,time", value="count"))
    peer_tensor = pyttb.sptensor(tensor.indices.T.astype(np.int64), tensor.values[:, None], tensor.shape)
    pyttb.cp_als(peer_tensor, 2, maxiters=1, printitn=0)  # Loading compiled code is not timed.
    print_row("seed", "pyttb fit", "sweeps", "seconds", "our fit", "sweeps", "seconds", "ratio")
    for seed in range(arguments.seeds):
        rng = np.random.default_rng(seed)
        initial_factors = [rng.random((size, arguments.rank)) for size in tensor.shape]
        fit_factors(tensor, initial_factors, 1, 1)
        (_, _, run), peer_seconds = time_median_call(
            pyttb.cp_als,
            peer_tensor,
            arguments.rank,
            init=pyttb.ktensor(initial_factors),
            maxiters=arguments.sweeps,
            printitn=0,
        )
        (fit, sweeps), our_seconds = time_median_call(
            fit_factors, tensor, initial_factors, run["fit"], 10 * arguments.sweeps
        )
        print_row(
            seed,
            *(f"{run['fit']:.6f}", run["iters"] + 1, f"{peer_seconds:.2f}"),
            *(f"{fit:.6f}", sweeps, f"{our_seconds:.3f}", f"{peer_seconds / our_seconds:.1f}"),
        )
