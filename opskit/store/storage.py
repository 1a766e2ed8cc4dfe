"""The files of a store, in a folder or on an object store."""

from __future__ import annotations

from functools import cached_property

import pyarrow as pa
from deltalake.fs import DeltaStorageHandler
from pyarrow import fs


class DamagedFileError(OSError):
    """A file is missing, or does not hold what was written to it."""

    def __init__(self, path: str, problem: str) -> None:
        super().__init__(f"{path} {problem}")


class Storage:
    """Reads and writes whole files, by their paths inside the store."""

    def __init__(self, location: str) -> None:
        self._location = location

    @cached_property
    def _files(self) -> DeltaStorageHandler:
        return DeltaStorageHandler(self._location)

    def read(self, path: str) -> bytes:
        file = self._files.open_input_file(path)
        return bytes(file.read()) if file.size() else b""

    def write(self, path: str, content: bytes) -> None:
        """The file appears whole or not at all."""
        # The handler takes only bytes, which pyarrow passes on only from a buffer of its own.
        file = pa.BufferedOutputStream(self._files.open_output_stream(path), len(content) + 1)
        file.write(content)
        file.close()

    def sizes(self, folder: str) -> dict[str, int]:
        """The size of every file under `folder`, by its path."""
        found = self._files.get_file_info_selector(fs.FileSelector(folder, allow_not_found=True, recursive=True))
        return {file.path: file.size for file in found if file.is_file}

    def folders(self, folder: str) -> list[str]:
        """The names of those directly under `folder`."""
        found = self._files.get_file_info_selector(fs.FileSelector(folder, allow_not_found=True))
        return [entry.base_name for entry in found if not entry.is_file]

    def move(self, folder: str, into: str) -> None:
        for path in self.sizes(folder):
            self._files.move(path, f"{into}/{path}")

    def delete(self, folder: str) -> None:
        for path in self.sizes(folder):
            self.delete_file(path)

    def delete_file(self, path: str) -> None:
        self._files.delete_file(path)
