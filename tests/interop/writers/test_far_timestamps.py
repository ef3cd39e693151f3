"""Microseconds reach the year 294247, which is further than some calendar libraries do."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from harness.lake import data_files
from harness.tables import CONTROL
from writers.foreign import append, sweep_harshly, write

YEAR_290000 = 9_089_380_393_200_000_001
YEAR_2024 = 1_717_245_296_789_012
SHAPES = {"column": lambda of: of, "struct": lambda of: pa.struct({"at": of}), "list": pa.list_}
VALUES = {"column": lambda at: at, "struct": lambda at: {"at": at}, "list": lambda at: [at]}


@pytest.mark.parametrize(
    ("shape", "int96"), [("column", True), ("struct", True), ("list", True), ("column", False)]
)
def test_a_far_instant_without_a_zone_keeps_its_value_or_its_file(lake, server, shape, int96):
    def column(zone, *instants):
        values = [VALUES[shape](at) for at in instants]
        return pa.table({"v": pa.array(values, SHAPES[shape](pa.timestamp("us", zone)))})

    table = lake.create(CONTROL, column("UTC").schema)
    mapping = {"schema.name-mapping.default": table.schema().name_mapping.model_dump_json()}
    table.transaction().set_properties(mapping).commit_transaction()
    far = write(table, column(None, YEAR_290000, YEAR_2024), use_deprecated_int96_timestamps=int96)
    append(table, far, *(write(table, column("UTC", YEAR_2024)) for _ in range(2)))

    _, details = sweep_harshly(server, table, "compact")

    files = data_files(table)
    assert len(files - {far}) == 1, details
    assert far not in files or far.name in details
    stored = [pq.read_table(path, coerce_int96_timestamp_unit="us")["v"] for path in files]
    micros = [value for part in stored for value in part.cast(SHAPES[shape](pa.int64())).to_pylist()]
    assert sorted(micros, key=repr) == [VALUES[shape](at) for at in [YEAR_2024] * 3 + [YEAR_290000]]
