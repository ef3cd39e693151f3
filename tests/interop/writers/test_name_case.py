"""Trino matches an imported file's columns to the name mapping in any case, and Spark only exactly."""

import json

import pyarrow as pa
import pytest

from harness.lake import data_files, rows
from harness.tables import CONTROL
from writers.foreign import append, sweep_harshly, write

ADDRESS = pa.struct({"city": pa.string(), "zipcode": pa.string()})
SCHEMA = pa.schema({"id": pa.int64(), "username": pa.string(), "address": ADDRESS})


def person(id, user="username", address="address", zip="zipcode"):
    return {"id": id, user: f"user {id}", address: {"city": "Vigo", zip: f"zip {id}"}}


def migrated(lake, imported, aliases=()):
    """A table with one imported file, which has no field ids, and two files of its own."""
    table = lake.create(CONTROL, SCHEMA)
    mapping = json.loads(table.schema().name_mapping.model_dump_json())
    mapping[1]["names"] += aliases
    table.transaction().set_properties(
        {"schema.name-mapping.default": json.dumps(mapping)}
    ).commit_transaction()
    path = write(table, pa.Table.from_pylist([imported]))
    append(table, path)
    for id in (1, 2):
        table.append(pa.Table.from_pylist([person(id)], SCHEMA))
    return table, path


@pytest.mark.parametrize(
    "spelling",
    [{"user": "userName"}, {"address": "ADDRESS"}, {"zip": "zipCode"}],
    ids=["column", "struct", "field"],
)
def test_a_file_whose_names_differ_in_case_is_left_alone_and_named(lake, server, spelling):
    table, imported = migrated(lake, person(0, **spelling))
    content = imported.read_bytes()

    _, details = sweep_harshly(server, table)

    assert imported in data_files(table), details
    assert imported.read_bytes() == content
    assert imported.name in details
    assert len(data_files(table)) == 2
    assert len(table.snapshots()) == 1


def test_a_spelling_that_the_mapping_lists_is_rewritten(lake, server):
    table, _ = migrated(lake, person(0, user="userName"), aliases=["userName"])

    status, details = sweep_harshly(server, table)

    assert status == 0, details
    assert len(data_files(table)) == 1
    assert rows(table) == [person(id) for id in range(3)]


def test_a_column_that_no_reader_matches_does_not_hold_a_file_back(lake, server):
    table, _ = migrated(lake, person(0) | {"Dropped": 7})

    status, details = sweep_harshly(server, table)

    assert status == 0, details
    assert len(data_files(table)) == 1
    assert rows(table) == [person(id) for id in range(3)]
