"""One call from a table to its decomposition."""

import logging
from typing import Any

from kge_pyg.errors import InputError, format_option
from kge_pyg.memory import require_memory
from kge_pyg.options import accept_options

from .anomalies import compute_anomaly_scores, estimate_anomaly_memory
from .construction import build_tensor
from .decomposition import Decomposition
from .options import DecomposeOptions
from .output import check_member_names, get_result_directory, write_decomposition
from .parafac import compute_max_rank, estimate_parafac_memory, fit_parafac, normalize_factors
from .sparse import SparseTensor
from .time_bins import parse_bin_width

logger = logging.getLogger(__name__)

_DEFAULT_RANK = 10
_NEGATIVE_WEIGHT_THRESHOLD = -0.1  # For a column of norm 1.


@accept_options(DecomposeOptions)
def decompose(data: Any, options: DecomposeOptions) -> Decomposition:
    r"""Find the groups and the anomalies in a table, by PARAFAC of the sparse tensor that its rows sum to.

    .. math::
        \mathcal{X} \approx \sum_{r=1}^{R} \lambda_r \mathbf{a}^{(1)}_r \circ \dots \circ \mathbf{a}^{(N)}_r

    The model is from "Foundations of the PARAFAC Procedure" (Harshman 1970), and its Poisson loss from "On
    Tensors, Sparsity, and Nonnegative Factorizations" (Chi and Kolda 2012). A cell without a row is 0. A cell
    whose value is empty or NaN is excluded from the loss.

    >>> rows = zip("aabbcc", ["cat", "dog", "cat", "dog", "tax", "fee"])
    >>> topics = decompose(rows, "1,2", rank=2, nonnegative=True).groups
    >>> sorted(topics.filter(component=1, mode="2")["member"])
    ['cat', 'dog']

    Args:
        data: A table file, a Polars or pandas data frame, or rows. A `KnowledgeGraph`, PyG data, an RDF
            file or a directory of splits is a table with the columns head, relation and tail.

    Returns:
        The factors, the groups and the anomalies.
    """
    if options.time_bin is not None:
        parse_bin_width(options.time_bin)  # Fail before the table is read.
    if options.out is not None:
        get_result_directory(options.out).check_files([data, options.names])
    tensor, modes = build_tensor(data, options)
    if options.out is not None:
        check_member_names(modes)

    rank, nonnegative = _resolve_rank(tensor, options.rank), options.nonnegative
    model = fit_parafac(tensor, rank, nonnegative=nonnegative, seed=options.seed, progress=options.progress)
    weights, matrices = normalize_factors(tensor, model.factors, nonnegative=nonnegative)
    time_mode = next((index for index, mode in enumerate(modes) if mode.time_axis), None)
    scores = compute_anomaly_scores(tensor, time_mode, options.seed)
    result = Decomposition(
        tensor, modes, weights, matrices, nonnegative, float(model.fit), scores, options.top
    )
    if tensor.values.min() > 0 and (result.groups["weight"] < _NEGATIVE_WEIGHT_THRESHOLD).any():
        logger.info(
            "Some components cancel each other. For counts, try %s.", format_option("nonnegative", True)
        )
    if options.out is not None:
        write_decomposition(result, options.out)
        logger.info("Wrote the factors, groups.tsv, anomalies.tsv and report.html to %s.", options.out)
    return result


def _resolve_rank(tensor: SparseTensor, requested_rank: int | None) -> int:
    """Return the rank to fit. Raise `InputError` if it exceeds the data or the free memory."""
    max_rank = compute_max_rank(tensor)
    rank = requested_rank or min(_DEFAULT_RANK, max_rank)
    description = (
        f"{' x '.join(f'{size:,}' for size in tensor.shape)} tensor with {len(tensor.values):,} cells"
    )
    if rank > max_rank:
        raise InputError(
            f"{format_option('rank', rank)} is too large: {max_rank:,} components fit this {description} "
            f"exactly. Use {format_option('rank', max_rank)} or less."
        )
    require_memory(
        estimate_parafac_memory(tensor, rank) + estimate_anomaly_memory(tensor),
        f"Decomposing a {description} at rank {rank:,}",
        f"Decrease {format_option('rank')}, or use fewer modes or wider time bins.",
    )
    return rank
