"""The table that the cluster's tests rewrite: two files in each of seven partitions."""

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFileContent
from pyiceberg.table import Table

from harness.calls import system
from harness.lake import live_files
from harness.tables import CONTROL

FAR = "SET icewright.resource_group = far"
ALL = {"rewrite-all": "true"}
REWRITE = system("rewrite_data_files", CONTROL, options=ALL)


def files_by_partition(table: Table) -> dict[str, list[pa.Table]]:
    """The rows of each data file, in their order."""
    found: dict[str, list[pa.Table]] = {}
    for file in live_files(table):
        if file.content == DataFileContent.DATA:
            with table.io.new_input(file.file_path).open() as source:
                found.setdefault(repr(file.partition), []).append(pq.read_table(source))
    return found
