"""A schema of a test's own, as a session and PyIceberg see it."""

from dataclasses import dataclass
from typing import Any

import psycopg
import pytest
from pyiceberg.catalog import Catalog
from pyiceberg.table import Table


@dataclass
class Workspace:
    connection: psycopg.Connection[Any]
    """Its `search_path` is the schema."""
    catalog: Catalog
    schema: str

    def execute(self, statement: str) -> psycopg.Cursor[Any]:
        return self.connection.execute(statement.encode())

    def error_of(self, statement: str) -> psycopg.Error:
        with pytest.raises(psycopg.Error) as raised:
            self.execute(statement)
        return raised.value

    def load(self, name: str = "t") -> Table:
        return self.catalog.load_table((self.schema, name))

    def tables(self) -> set[str]:
        return {name for *_, name in self.catalog.list_tables(self.schema)}
