"""The seed of the holdout. It is independent of the training seed, so that runs share their test split."""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

from kge_pyg.errors import InputError, format_option
from kge_pyg.files.atomic import PathLike
from kge_pyg.files.model_directory import MANIFEST_NAME, open_model_directory
from kge_pyg.training.output_lock import CHECKPOINT_KIND, CHECKPOINT_VERSION, get_checkpoint_directory

logger = logging.getLogger(__name__)


def choose_split_seed(split_seed: int | None, seed: int, stored_runs: Iterable[Mapping[str, Any]]) -> int:
    """Return `split_seed`, or by default 0, or `seed` if that continues one of `stored_runs`.

    Args:
        stored_runs: The `seed` and `split_seed` of each stored checkpoint or search. One that records no
            `split_seed` selected its holdout by its `seed`.
    """
    if split_seed is not None or seed == 0:
        return split_seed or 0
    if not any(run.get("seed", seed) == run.get("split_seed", seed) == seed for run in stored_runs):
        return 0
    logger.warning("Using %s, as the stored run at this output path did.", format_option("split_seed", seed))
    return seed


def iterate_checkpoint_seeds(out: PathLike | None) -> Iterator[dict[str, Any]]:
    """Yield the seeds of each readable checkpoint of the model path `out`."""
    for path in () if out is None else get_checkpoint_directory(out).glob(f"*/{MANIFEST_NAME}"):
        with (
            suppress(InputError),
            open_model_directory(path.parent, CHECKPOINT_KIND, CHECKPOINT_VERSION) as stored,
        ):
            yield stored.meta | {"seed": stored.meta["identity"]["seed"]}
