"""A Hadoop catalog for PyIceberg, which has none: enough to create, load and commit, one writer at a time."""

import re
from typing import Any

from pyarrow.fs import FileSelector
from pyiceberg.catalog import MetastoreCatalog
from pyiceberg.exceptions import NoSuchTableError
from pyiceberg.io.pyarrow import PyArrowFileIO
from pyiceberg.serializers import FromInputFile
from pyiceberg.table import CommitTableResponse, Table
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.typedef import EMPTY_DICT, Identifier, Properties


class HadoopCatalog(MetastoreCatalog):
    """Its property `warehouse` is the location of its folder."""

    def create_namespace(self, namespace: str | Identifier, properties: Properties = EMPTY_DICT) -> None:
        """A namespace is a folder, which comes with its first table."""

    def create_table(self, identifier: str | Identifier, schema: Any, *_: Any, **options: Any) -> Table:
        location = self._folder_of(identifier)
        staged = self._create_staged_table(("any", "table"), schema, location, **options)
        self._publish(staged.metadata, 1)
        return self.load_table(identifier)

    def load_table(self, identifier: str | Identifier) -> Table:
        _, location = self._newest(identifier)
        io = self._load_file_io(location=location)
        metadata = FromInputFile.table_metadata(io.new_input(location))
        return Table(self.identifier_to_tuple(identifier), metadata, location, io, self)

    def commit_table(self, table: Table, requirements: Any, updates: Any) -> CommitTableResponse:
        version, _ = self._newest(table.name())
        current = self.load_table(table.name())
        metadata = self._update_and_stage_table(current, table.name(), requirements, updates).metadata
        location = self._publish(metadata, version + 1)
        return CommitTableResponse.model_validate({"metadata": metadata, "metadata-location": location})

    def _folder_of(self, identifier: str | Identifier) -> str:
        return "/".join([self.properties["warehouse"], *self.identifier_to_tuple(identifier)])

    def _newest(self, identifier: str | Identifier) -> tuple[int, str]:
        folder = f"{self._folder_of(identifier)}/metadata"
        io = self._load_file_io(location=folder)
        assert isinstance(io, PyArrowFileIO)
        scheme, authority, path = io.parse_location(folder)
        files = io.fs_by_scheme(scheme, authority).get_file_info(FileSelector(path, allow_not_found=True))
        matches = (re.fullmatch(r"v(\d+)(\.gz)?\.metadata\.json", file.base_name) for file in files)
        versions = [(int(match[1]), f"{folder}/{match[0]}") for match in matches if match]
        if not versions:
            raise NoSuchTableError(identifier)
        return max(versions)

    def _publish(self, metadata: TableMetadata, version: int) -> str:
        location = f"{metadata.location}/metadata/v{version}.metadata.json"
        io = self._load_file_io(location=location)
        self._write_metadata(metadata, io, location)
        with io.new_output(f"{metadata.location}/metadata/version-hint.text").create(overwrite=True) as hint:
            hint.write(str(version).encode())
        return location


# The rest of PyIceberg's interface is not needed.
HadoopCatalog.__abstractmethods__ = frozenset()
