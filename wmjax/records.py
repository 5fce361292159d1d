"""The one way in which stores write and check a record: a JSON object with a format version and its own checksum."""

import dataclasses
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wmjax.errors import InputError
from wmjax.files import json_checksum, json_object, read_text, write_text

Record = dict[str, Any]


@dataclasses.dataclass(frozen=True)
class Format:
    """The versions of one store's record. `dumps` and `loads` are for one that lives inside another file."""

    newest: int  # the one that is written
    oldest: int = 1
    sealed_since: int = 1  # earlier ones have no checksum

    def dumps(self, content: Mapping[str, Any]) -> str:
        record = {"format": self.newest, **content}
        return json.dumps(record | {"sha256": json_checksum(record)}, indent=2) + "\n"

    def loads(self, text: str, path: Path) -> Record:
        """The content and its `format`."""
        record = json_object(text, path)
        version, seal = record.get("format"), record.pop("sha256", None)
        if type(version) is not int:
            raise InputError(f"{path}: damaged (it has no format version)")
        if version > self.newest:
            raise InputError(f"{path}: format {version} is newer than this wmjax reads ({self.newest}); upgrade wmjax")
        if version < self.oldest:
            raise InputError(f"{path}: format {version} is older than any release of wmjax reads; make it again")
        if (seal or version >= self.sealed_since) and seal != json_checksum(record):
            raise InputError(f"{path}: was altered after it was written (its checksum differs); restore it")
        return record

    def write(self, path: Path, content: Mapping[str, Any]) -> None:
        write_text(path, self.dumps(content))

    def read(self, path: Path) -> Record:
        return self.loads(read_text(path), path)
