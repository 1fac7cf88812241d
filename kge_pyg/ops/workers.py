"""Collective operations among the processes of a `torchrun` job."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from kge_pyg.errors import InputError


@dataclass(frozen=True)
class Workers:
    """A process group. Every worker must make the same calls in the same order."""

    rank: int = 0
    count: int = 1
    _pending_exchanges: list[Any] = field(default_factory=list, compare=False, repr=False)

    def reduce_sum_(self, tensor: Tensor) -> Tensor:
        """Sum `tensor` over all workers, in place."""
        if self.count > 1:
            with _translate_connection_errors():
                dist.all_reduce(tensor)
        return tensor

    def reduce_any(self, *flags: bool) -> list[bool]:
        """Return, for each flag, whether any worker sets it."""
        return list(flags) if self.count == 1 else self.reduce_sum_(torch.tensor(flags).int()).bool().tolist()

    def gather_objects(self, value: Any) -> list[Any]:
        """Return every worker's `value`, in rank order."""
        values = [value] * self.count
        if self.count > 1:
            with _translate_connection_errors():
                dist.all_gather_object(values, value)
        return values

    def exchange_sizes(self, sizes: list[int]) -> list[int]:
        """Send `sizes[rank]` to each worker, and return the size that each worker sent."""
        return self.exchange_rows(torch.tensor(sizes), [1] * self.count, [1] * self.count).tolist()

    def exchange_rows(
        self, rows: Tensor, sent: list[int], received: list[int], *, wait: bool = True
    ) -> Tensor:
        """Send `sent[rank]` consecutive `rows` to each worker, and return the received rows.

        Without `wait`, the result is valid only after `wait_for_exchanges`.
        """
        result = rows.new_empty(sum(received), *rows.shape[1:])
        with _translate_connection_errors():
            self._pending_exchanges.append(
                dist.all_to_all_single(result, rows.contiguous(), received, sent, async_op=True)
            )
        if wait:
            self.wait_for_exchanges()
        return result

    def wait_for_exchanges(self) -> None:
        with _translate_connection_errors():
            while self._pending_exchanges:
                self._pending_exchanges.pop().wait()

    def gather_rows(self, rows: Tensor, *, equal_sizes: bool = False) -> list[Tensor]:
        """Return every worker's `rows`, in rank order. With `equal_sizes`, all have the same row count."""
        sent = [len(rows) * (other != self.rank) for other in range(self.count)]
        received = sent if equal_sizes else self.exchange_sizes(sent)
        outgoing = rows if self.count == 2 else torch.cat([rows] * (self.count - 1))
        parts = list(self.exchange_rows(outgoing, sent, received).split(received))
        parts[self.rank] = rows
        return parts


SINGLE_PROCESS = Workers()


def join_workers() -> Workers:
    """Join the process group of the job that `torchrun` started."""
    if not dist.is_initialized():
        if "RANK" not in os.environ:
            raise InputError("This process is not a worker of a distributed job. Start it with torchrun.")
        if torch.cuda.is_available():
            torch.cuda.set_device(int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count())
        with _translate_connection_errors():
            _init_process_group()
    return Workers(dist.get_rank(), dist.get_world_size())


def _init_process_group() -> None:
    """Use a new key prefix for each start: torchrun's store keeps stale addresses across restarts."""
    store, rank, count = next(dist.rendezvous("env://"))
    # No worker increments the counter before all have joined, so all read the same value.
    prefix_store = dist.PrefixStore(f"kge_pyg/{store.add('kge_pyg/start_count', 0)}", store)
    try:
        backend = _choose_backend(prefix_store, rank, count)
        dist.init_process_group(backend, store=prefix_store, rank=rank, world_size=count)
    finally:
        store.add("kge_pyg/start_count", 1)


def _choose_backend(store: dist.Store, rank: int, worker_count: int) -> str:
    """Use NCCL only if every worker has a GPU of its own, since NCCL refuses workers that share one."""
    has_own_gpu = int(os.environ.get("LOCAL_RANK", 0)) < torch.cuda.device_count()
    store.set(f"has_own_gpu/{rank}", str(int(has_own_gpu)))
    use_nccl = all(int(store.get(f"has_own_gpu/{other}")) for other in range(worker_count))
    return "cpu:gloo,cuda:nccl" if use_nccl else "gloo"


def was_restarted(workers: Workers) -> bool:
    """Return whether `torchrun` restarted the job. Only the node that failed counts the restart."""
    return workers.reduce_any(os.environ.get("TORCHELASTIC_RESTART_COUNT", "0") != "0")[0]


@contextmanager
def _translate_connection_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise ConnectionError(
            f"Lost the connection to another worker: {str(error).splitlines()[0]}"
        ) from error
