"""Group rows by relation, so that a relation's matrix is fetched once per block and not once per row."""

import torch
from torch import Tensor

_BLOCK_COST = 32  # Fetching a block's matrix costs about as much as multiplying this many rows by it.
_TRACED_BLOCK_SIZE = 16


class RowBlocks:
    """Equal-sized blocks of rows with the same key. The last block of each key is padded with zeros.

    >>> blocks = RowBlocks(torch.tensor([7, 3, 7]))
    >>> blocks.keys.tolist(), blocks.pack_rows(torch.tensor([10, 20, 30])).tolist()
    ([3, 7], [[20, 0], [10, 30]])

    Args:
        keys: The key of each row.
        key_count: The number of possible keys. If it is given, no shape depends on the values of `keys`, as
            `torch.export` and `torch.compile` require, and the last blocks are empty.
    """

    def __init__(self, keys: Tensor, key_count: int | None = None) -> None:
        row_count = keys.size(0)
        block_count: int | torch.SymInt
        if key_count is None:
            _, key_index, row_counts = torch.unique(keys, return_inverse=True, return_counts=True)
            self.size, block_count = _choose_block_size(row_counts)
        else:
            key_index = keys.long()
            row_counts = key_index.new_zeros(key_count).index_add(0, key_index, torch.ones_like(key_index))
            # At least 2, since a traced graph treats a dimension that may be 1 as a separate case.
            self.size = _TRACED_BLOCK_SIZE
            block_count = row_count // self.size + torch.sym_min(row_count, key_count) + 2
        padding = -row_counts % self.size
        sorted_index = torch.empty_like(key_index)
        sorted_index[key_index.argsort(stable=True)] = torch.arange(row_count, device=keys.device)
        self._slots = sorted_index + (padding.cumsum(0) - padding)[key_index]
        self.keys = keys.new_zeros(block_count).index_put_((self._slots // self.size,), keys)

    def pack_rows(self, rows: Tensor) -> Tensor:
        """Convert `[num_rows, ...]` to `[num_blocks, size, ...]`."""
        blocks = rows.new_zeros(self.keys.size(0), self.size, *rows.shape[1:])
        blocks.flatten(0, 1).index_copy_(0, self._slots, rows)  # `unflatten` would not export for all sizes.
        return blocks

    def unpack_rows(self, blocks: Tensor) -> Tensor:
        """Convert `[num_blocks, size, ...]` to `[num_rows, ...]`, in the original order."""
        return blocks.flatten(0, 1).index_select(0, self._slots)


def _choose_block_size(row_counts: Tensor) -> tuple[int, int]:
    """Return the block size with the lowest cost for these row counts by key, and its number of blocks."""
    sizes = torch.cat([row_counts.unique(), 2 ** torch.arange(16, device=row_counts.device)]).unsqueeze(1)
    block_counts = ((row_counts + sizes - 1) // sizes).sum(dim=1)
    best_index = (block_counts * (sizes[:, 0] + _BLOCK_COST)).argmin()
    return int(sizes[best_index]), int(block_counts[best_index])
