"""A commit writes the table's metadata anew, and every number in it must come back to the last digit."""

import json
import random

import pyarrow.parquet as pq
import pytest

from harness.calls import system
from harness.lake import local_path
from harness.tables import CONTROL, fragmented
from writers.foreign import rewrite_all

DRAW = random.Random(0)
DEFAULTS = {f"d{index}": DRAW.random() * 10.0 ** DRAW.randint(-20, 20) for index in range(40)}


@pytest.fixture
def table(lake):
    """Upgraded to format v3, and then given a `double` column for each default."""
    table = fragmented(lake)
    file = local_path(table.metadata_location)
    metadata = json.loads(file.read_text())
    for name, value in DEFAULTS.items():
        metadata["last-column-id"] += 1
        field = {"id": metadata["last-column-id"], "name": name, "type": "double", "required": False}
        metadata["schemas"][0]["fields"].append(field | {"initial-default": value, "write-default": -value})
    file.write_text(json.dumps(metadata | {"format-version": 3, "next-row-id": 0}))
    return table


@pytest.mark.parametrize(
    "statement",
    [f"ALTER TABLE {CONTROL} SET TBLPROPERTIES ('owner' = 'sales')", system("rewrite_manifests", CONTROL)],
    ids=["properties", "manifests"],
)
def test_a_commit_keeps_every_digit_of_a_default(table, server, statement):
    old = table.metadata_location

    server.sql(statement)

    assert table.refresh().metadata_location != old
    (schema,) = json.loads(local_path(table.metadata_location).read_text())["schemas"]
    added = [field for field in schema["fields"] if field["name"] in DEFAULTS]
    assert {field["name"]: field["initial-default"] for field in added} == DEFAULTS
    assert {field["name"]: -field["write-default"] for field in added} == DEFAULTS


def test_old_rows_are_read_and_rewritten_with_every_digit_of_a_default(table, server):
    assert server.sql(f"SELECT {', '.join(DEFAULTS)} FROM {CONTROL}") == [DEFAULTS] * 20

    server.sql(rewrite_all())

    (file,) = server.sql(f"SELECT file_path FROM {CONTROL}.files")
    assert pq.read_table(local_path(file["file_path"]), columns=list(DEFAULTS)).to_pylist() == [DEFAULTS] * 20
