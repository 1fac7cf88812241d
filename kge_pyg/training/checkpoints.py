"""Checkpoints, from which a stopped run reaches the same weights as an uninterrupted one.

`<out>.checkpoint` holds one model directory for each phase of a run, named `<prefix><phase>`. The prefix is
empty unless another run's checkpoint has that name, so that no run overwrites the checkpoint of another.
"""

import itertools
import logging
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Protocol

from safetensors import safe_open
from torch import Tensor

from kge_pyg.errors import InputError, format_option
from kge_pyg.files.atomic import PathLike
from kge_pyg.files.model_directory import (
    MANIFEST_NAME,
    check_model_directory,
    open_model_directory,
    save_model_directory,
)
from kge_pyg.ops.workers import Workers, was_restarted
from kge_pyg.training.interrupts import InterruptState, defer_interrupts
from kge_pyg.training.output_lock import CHECKPOINT_KIND, CHECKPOINT_VERSION, get_checkpoint_directory

logger = logging.getLogger(__name__)

_DEFAULT_INTERVAL_SECONDS = 60.0
_MAX_SAVE_TIME_FRACTION = 0.05  # with the default interval
_DISTRIBUTED_POLL_STEPS = 8  # Workers agree this often on whether to save or stop.


class Stateful(Protocol):
    """An object whose state a checkpoint holds, as tensors by name."""

    def state_dict(self) -> Mapping[str, Tensor]: ...

    def load_state_dict(self, state: Mapping[str, Tensor], /) -> Any: ...


class Checkpointer:
    """Saves and restores the phases of one run. The caller holds `lock_output(out)`.

    Args:
        out: The path of the model.
        identity: What a resumed run must have in common with this one. The keys appear in messages. A dict
            value is a checksum, whose key is a plural noun.
        phases: The names of the run's training loops, in order.
        workers: The processes that each save their own state.
        interval_seconds: The time between checkpoints. By default a minute, or more if saving is slow.
        split_seed: The seed of the holdout, which is stored for `choose_split_seed`.
    """

    def __init__(
        self,
        out: PathLike,
        identity: dict[str, Any],
        phases: Sequence[str],
        workers: Workers,
        interval_seconds: float | None,
        split_seed: int,
    ) -> None:
        self._directory = get_checkpoint_directory(out)
        self._identity, self._phases, self._workers = identity, phases, workers
        self._interval_seconds, self._split_seed = interval_seconds, split_seed
        self._prefix, self._phase = "", phases[0]
        self._is_resuming = self._is_resume_required = False
        self._interrupt = InterruptState()
        self._schedule_save(0.0)

    @contextmanager
    def manage_run(self, *, resume: bool, has_user_code: bool) -> Iterator[None]:
        """Select the checkpoint and defer interrupts. If the context succeeds, delete the run's checkpoints.

        Args:
            resume: Whether it is an error if the directory holds only other runs' checkpoints.
            has_user_code: Whether the model has code or initial weights that `identity` does not cover. Such
                a run resumes only with `resume`, or when `torchrun` restarts it.
        """
        differences = {
            prefix: self._list_differences(prefix, self._phases[0]) for prefix in self._list_prefixes()
        }
        own_prefixes = [prefix for prefix in differences if not differences[prefix]]
        if resume and differences and not own_prefixes:
            fewest_differences = min(differences.values(), key=len)[:4]
            raise InputError(
                f"The checkpoint {self._directory} is of another run: {'; '.join(fewest_differences)}. "
                f"Repeat that run's command, or omit {format_option('resume')} to start a new run."
            )
        may_resume = was_restarted(self._workers) or resume or not has_user_code
        self._is_resuming, self._is_resume_required = may_resume and bool(own_prefixes), resume
        if self._is_resuming:
            self._prefix = max(own_prefixes, key=self._count_saved_steps)
        else:
            self._prefix = self._find_free_prefix()
            if differences:
                logger.warning(
                    "%s holds the checkpoint of an earlier run, which is kept. To continue that run, repeat "
                    "its command with %s; otherwise delete the directory when this run has ended.",
                    self._directory,
                    format_option("resume", True),
                )
            elif resume:
                logger.info("There is no checkpoint in %s, so the run starts at step 0.", self._directory)
        with defer_interrupts(allow_second_sigint=self._workers.count == 1) as self._interrupt:
            yield
            if self._workers.rank == 0:
                self._delete_checkpoints({self._prefix, *own_prefixes})

    def start_phase(self, phase: str) -> None:
        """Direct the following calls to the checkpoint of `phase`."""
        self._phase = phase

    def restore_state(self, objects: Mapping[str, Stateful]) -> int:
        """Load the checkpoint of the current phase, if there is one, and return its number of steps."""
        if not self._is_resuming or self._list_differences(self._prefix, self._phase):
            return 0
        with open_model_directory(
            self._get_path(self._prefix, self._phase), CHECKPOINT_KIND, CHECKPOINT_VERSION
        ) as stored:
            groups = {name: f"{name}-{self._workers.rank}" for name in objects}
            try:
                files = {
                    name: stored.get_array_file(group)
                    for name, group in groups.items()
                    if group in stored.groups
                }
            except InputError as error:
                if self._is_resume_required or self._workers.count > 1:
                    raise
                logger.warning("The run starts at step 0, since its checkpoint is unusable. %s", error)
                return 0
            for name, path in files.items():
                with safe_open(path, "pt") as file:
                    objects[name].load_state_dict({key: file.get_tensor(key) for key in file.keys()})  # noqa: SIM118
            logger.info(
                "Resuming from step %d of the checkpoint in %s.", stored.meta["steps"], self._directory
            )
            return int(stored.meta["steps"])

    def save_if_due(self, step_count: int, objects: Mapping[str, Stateful]) -> None:
        """Save if the interval has passed or a signal has arrived. After a signal, raise its exception."""
        if self._workers.count > 1 and step_count % _DISTRIBUTED_POLL_STEPS != 1:
            return
        is_due, is_interrupted = self._workers.reduce_any(
            time.monotonic() >= self._next_save_time, self._interrupt.signal_number is not None
        )
        is_saved = (is_due or is_interrupted) and self._save_state(step_count, objects)
        if is_interrupted:
            if is_saved:
                resume_option = format_option("resume", True)
                logger.warning(
                    "Stopped after step %d. To continue, repeat it with %s.", step_count, resume_option
                )
            raise self._interrupt.create_exception()

    def finish_phase(self, step_count: int, objects: Mapping[str, Stateful]) -> None:
        """Save the result of the current phase, unless it is the last, after which the model is saved."""
        if self._phase != self._phases[-1]:
            self._save_state(step_count, objects)

    def _save_state(self, step_count: int, objects: Mapping[str, Stateful]) -> bool:
        """Return whether the checkpoint was written. A failure does not end the run."""
        start_time = time.monotonic()
        arrays = {
            f"{name}-{self._workers.rank}": {
                key: value.detach().cpu().numpy() for key, value in item.state_dict().items()
            }
            for name, item in objects.items()
        }
        path, meta = (
            self._get_path(self._prefix, self._phase),
            {"steps": step_count, "identity": self._identity, "split_seed": self._split_seed},
        )
        try:
            save_model_directory(path, CHECKPOINT_KIND, CHECKPOINT_VERSION, meta, arrays, {}, self._workers)
        except (OSError, InputError) as error:
            # Workers that are disconnected, or share no directory, could not save the model either.
            if self._workers.count > 1 and isinstance(error, ConnectionError | InputError):
                raise
            logger.warning("Could not save a checkpoint: %s", error)
            return False
        finally:
            self._schedule_save(time.monotonic() - start_time)
        return True

    def _schedule_save(self, last_save_seconds: float) -> None:
        interval = self._interval_seconds
        if interval is None:
            interval = max(_DEFAULT_INTERVAL_SECONDS, last_save_seconds / _MAX_SAVE_TIME_FRACTION)
        self._next_save_time = time.monotonic() + interval

    def _get_path(self, prefix: str, phase: str) -> Path:
        return self._directory / f"{prefix}{phase}"

    def _list_prefixes(self) -> list[str]:
        manifests = self._directory.glob(f"*{self._phases[0]}/{MANIFEST_NAME}")
        return sorted(path.parent.name.removesuffix(self._phases[0]) for path in manifests)

    def _find_free_prefix(self) -> str:
        """Return the first prefix whose directories hold at most the remains of an interrupted save."""
        used_prefixes = self._list_prefixes()
        prefixes = ("" if number == 1 else f"run{number}-" for number in itertools.count(1))
        return next(
            prefix
            for prefix in prefixes
            if prefix not in used_prefixes
            and not any(_holds_user_files(self._get_path(prefix, phase)) for phase in self._phases)
        )

    def _read_meta(self, prefix: str, phase: str) -> dict[str, Any] | None:
        with (
            suppress(InputError),
            open_model_directory(
                self._get_path(prefix, phase), CHECKPOINT_KIND, CHECKPOINT_VERSION
            ) as stored,
        ):
            return stored.meta
        return None

    def _list_differences(self, prefix: str, phase: str) -> list[str]:
        if (meta := self._read_meta(prefix, phase)) is None:
            return [f"its {MANIFEST_NAME} is unreadable"]
        stored = meta["identity"]
        return [
            f"the {name} differ"
            if isinstance(value, dict)
            else f"its {name} was {stored.get(name)}, not {value}"
            for name, value in self._identity.items()
            if stored.get(name) != value
        ]

    def _count_saved_steps(self, prefix: str) -> int:
        return sum(meta["steps"] for phase in self._phases if (meta := self._read_meta(prefix, phase)))

    def _delete_checkpoints(self, prefixes: set[str]) -> None:
        # The first phase is deleted last, since it marks the prefix as used.
        for prefix, phase in itertools.product(prefixes, reversed(self._phases)):
            if not _holds_user_files(path := self._get_path(prefix, phase)):
                shutil.rmtree(path, ignore_errors=True)


def _holds_user_files(path: Path) -> bool:
    try:
        if path.exists():
            check_model_directory(path, CHECKPOINT_KIND)
    except InputError:
        return True
    return False
