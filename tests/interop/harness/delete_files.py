"""Writes and commits format v2 delete files, which PyIceberg has the parts for but no API."""

import uuid
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg.io.pyarrow import (
    compute_statistics_plan,
    data_file_statistics_from_parquet_metadata,
    parquet_path_to_id_mapping,
    schema_to_pyarrow,
)
from pyiceberg.manifest import (
    DataFile,
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestWriterV2,
    write_manifest_list,
)
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.table.snapshots import (
    Operation,
    Snapshot,
    SnapshotSummaryCollector,
    Summary,
    update_snapshot_summaries,
)
from pyiceberg.table.update import AddSnapshotUpdate, AssertRefSnapshotId, SetSnapshotRefUpdate
from pyiceberg.typedef import Record, TableVersion
from pyiceberg.types import LongType, NestedField, StringType

POSITION_DELETES = Schema(
    NestedField(2147483546, "file_path", StringType(), required=True),
    NestedField(2147483545, "pos", LongType(), required=True),
)


def position_deletes(table: Table, target: DataFile, positions: Sequence[int]) -> DataFile:
    """A file that deletes these ascending row positions of one data file."""
    deleted = pa.table({"file_path": [target.file_path] * len(positions), "pos": positions})
    return _write(table, DataFileContent.POSITION_DELETES, POSITION_DELETES, deleted, target.partition)


def equality_deletes(table: Table, keys: pa.Table, partition: Record | None = None) -> DataFile:
    """A file that deletes the rows that match one of `keys`, in one partition if the table has any."""
    schema = table.schema().select(*keys.column_names)
    return _write(table, DataFileContent.EQUALITY_DELETES, schema, keys, partition or Record())


def commit_deletes(table: Table, files: Sequence[DataFile]) -> None:
    """Commits on the snapshot that `table` holds, and raises CommitFailedException if that is not current."""
    metadata, parent = table.metadata, table.current_snapshot()
    assert parent is not None
    snapshot_id, sequence_number = metadata.new_snapshot_id(), metadata.next_sequence_number()
    stem = f"{table.location()}/metadata/{uuid.uuid4()}"

    counts = SnapshotSummaryCollector()
    output = table.io.new_output(f"{stem}-m0.avro")
    with _DeleteManifestWriter(table.spec(), table.schema(), output, snapshot_id, "deflate") as manifest:
        for file in files:
            manifest.add(ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file))
            counts.add_file(file, table.schema(), table.spec())
    output = table.io.new_output(f"{stem}-list.avro")
    with write_manifest_list(
        2, output, snapshot_id, parent.snapshot_id, sequence_number, "deflate"
    ) as writer:
        writer.add_manifests([manifest.to_manifest_file(), *parent.manifests(table.io)])

    snapshot = {
        "snapshot-id": snapshot_id,
        "parent-snapshot-id": parent.snapshot_id,
        "sequence-number": sequence_number,
        "manifest-list": output.location,
        "summary": update_snapshot_summaries(Summary(Operation.DELETE, **counts.build()), parent.summary),
        "schema-id": metadata.current_schema_id,
    }
    add = AddSnapshotUpdate(snapshot=Snapshot.model_validate(snapshot))
    move = SetSnapshotRefUpdate.model_validate(
        {"ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
    )
    unchanged = AssertRefSnapshotId.model_validate({"ref": "main", "snapshot-id": parent.snapshot_id})
    table.catalog.commit_table(table, (unchanged,), (add, move))
    table.refresh()


def _write(
    table: Table, content: DataFileContent, schema: Schema, deleted: pa.Table, partition: Record
) -> DataFile:
    output = table.io.new_output(f"{table.location()}/data/{uuid.uuid4()}-deletes.parquet")
    footers: list[pq.FileMetaData] = []
    with output.create() as stream:
        with_ids = deleted.cast(schema_to_pyarrow(schema))
        pq.write_table(with_ids, stream, compression="zstd", metadata_collector=footers)
    # Readers tell which data file a position delete file is for by its full `file_path` bounds.
    plan = compute_statistics_plan(schema, {"write.metadata.metrics.default": "full"})
    metrics = data_file_statistics_from_parquet_metadata(footers[0], plan, parquet_path_to_id_mapping(schema))
    by_equality = content == DataFileContent.EQUALITY_DELETES
    return DataFile.from_args(
        content=content,
        file_path=output.location,
        file_format=FileFormat.PARQUET,
        partition=partition,
        file_size_in_bytes=len(output),
        equality_ids=[field.field_id for field in schema.fields] if by_equality else None,
        **metrics.to_serialized_dict(),
    )


class _DeleteManifestWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}

    def _with_partition(self, format_version: TableVersion) -> Schema:
        # PyIceberg declares `equality_ids` as longs; the spec and Java want ints.
        declared = super()._with_partition(format_version).model_dump_json()
        element = '"element-id":136,"element":'
        return Schema.model_validate_json(declared.replace(f'{element}"long"', f'{element}"int"'))
