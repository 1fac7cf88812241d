"""A corpus's parses in a temporary file, for several passes in bounded memory."""

import pickle
import tempfile
import zlib
from collections.abc import Iterable
from typing import Self

from relext.parsing.batches import Parses


class ParseSpool:
    """Parses in an anonymous temporary file, which not even a killed process leaves behind."""

    def __init__(self, parses: Parses) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._offsets = [0]
        try:
            for item in parses:
                size = self._file.write(zlib.compress(pickle.dumps(item), 1))
                self._offsets.append(self._offsets[-1] + size)
        except BaseException:
            self._file.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __len__(self) -> int:
        return len(self._offsets) - 1

    def __iter__(self) -> Parses:
        return self.read_parses(range(len(self)))

    def read_parses(self, indices: Iterable[int]) -> Parses:
        """Yield the id and the parse of the documents at `indices`."""
        for index in indices:
            self._file.seek(self._offsets[index])
            yield pickle.loads(
                zlib.decompress(self._file.read(self._offsets[index + 1] - self._offsets[index]))
            )
