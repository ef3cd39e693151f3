"""Hadoop catalogs on a local disk and in HDFS, judged by Iceberg's own HadoopCatalog in Spark."""

import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.calls import ICEBERG_VIEWS, NO_RETENTION_CHECK, ago, sweep, system
from harness.hadoop_catalog import HadoopCatalog
from harness.lake import TRASH, rows
from harness.results import error_of, succeed
from harness.server import Server, data_source
from harness.services import free_port
from harness.spark import catalog_settings
from harness.spark_table import MERGE_ON_READ, Catalog, Table
from harness.upkeep import CATALOG, append, create

HINT = "metadata/version-hint.text"
# Java would often wait 400 ms for the data node's report of a file that it closes.
QUICK_CLOSE = {
    "hadoop.dfs.client.block.write.locateFollowingBlock.initial.delay.ms": "10",
    "hadoop.dfs.client.block.write.locateFollowingBlock.retries": "12",
}
ON_DISK = pytest.mark.parametrize("warehouse", ["disk"], indirect=True)
IN_BOTH = pytest.mark.parametrize(
    "warehouse", ["disk", pytest.param("hdfs", marks=pytest.mark.hdfs)], indirect=True
)


@pytest.fixture
def warehouse(request, tmp_path):
    if request.param == "hdfs":
        return request.getfixturevalue("hdfs").create_folder()
    (tmp_path / "warehouse").mkdir()
    return f"file://{tmp_path}/warehouse"


@pytest.fixture
def lake(spark, warehouse, tmp_path):
    name = f"c{uuid.uuid4().hex[:12]}"
    for key, value in catalog_settings(
        name, {"type": "hadoop", "warehouse": warehouse} | QUICK_CLOSE
    ).items():
        spark.conf.set(key, value)
    with Server(tmp_path / "server", data_source(name, type="hadoop", warehouse=warehouse)) as server:
        yield Catalog(spark, server, name, "sales")


class Folder:
    """A table's folder through Hadoop's own file system, which writes and verifies `.crc` files on a disk."""

    def __init__(self, table):
        self._jvm, self._location = table.jvm, table.java.location()
        self._files = self._path("").getFileSystem(table.catalog.spark._jsc.hadoopConfiguration())

    def names(self):
        """Less the trash, and the `.crc` files, which Hadoop hides."""
        listing, names = self._files.listFiles(self._path(""), True), set()
        while listing.hasNext():
            names.add(self.name_of(listing.next().getPath().toString()))
        return {name for name in names if not name.startswith(TRASH)}

    def name_of(self, location):
        return location.partition(self._path("").toUri().getPath() + "/")[2]

    def read(self, name):
        stream = self._files.open(self._path(name))
        try:
            return bytes(stream.readAllBytes())
        finally:
            stream.close()

    def write(self, name, content):
        stream = self._files.create(self._path(name))
        stream.write(content)
        stream.close()

    def delete(self, name):
        assert self._files.delete(self._path(name), False)

    def _path(self, name):
        return self._jvm.org.apache.hadoop.fs.Path(f"{self._location}/{name}")


def needed_by(table):
    """The names of the files that Java finds in the table's metadata."""
    reachable = table.jvm.org.apache.iceberg.ReachableFileUtil
    java, folder = table.java, Folder(table)
    locations = [*reachable.metadataFileLocations(java, False), *reachable.manifestListLocations(java)]
    locations.extend(reachable.statisticsFilesLocations(java))
    query = "SELECT path FROM $t.all_manifests UNION ALL SELECT file_path FROM $t.all_files"
    return {folder.name_of(location) for location in locations + [row["path"] for row in table.sql(query)]}


def insert(table, id):
    table.catalog.server.sql(f"INSERT INTO {table} VALUES ({id}, 'v{id}')")


def maintain(table):
    """All five operations, with everything written so far counted as old."""
    call = sweep(
        procedure=ICEBERG_VIEWS,
        lakehouse_accelerator_data_source_database="test",
        lakehouse_accelerator_data_source_name=table.catalog.name,
        compute_stats=True,
        remove_orphan_files_older_than=ago(seconds=0),
        remove_snapshots_older_than=ago(seconds=0),
    )
    succeed(table.catalog.server, NO_RETENTION_CHECK, call)


@IN_BOTH
def test_maintenance_leaves_the_same_rows_and_only_the_files_that_java_needs(lake):
    table = lake.create(properties=MERGE_ON_READ)
    table.insert_ids(range(3), range(3, 6))
    table.delete("id = 1")
    folder, snapshots, files = Folder(table), set(table.snapshot_ids), needed_by(table)
    folder.write("data/orphan.parquet", b"left by a writer that died")

    maintain(table)

    assert (table.ids(), table.file_counts()) == ([0, 2, 3, 4, 5], (1, 0))
    assert not snapshots & set(table.snapshot_ids)
    assert folder.names() == needed_by(table) | {HINT}
    assert not {name for name in files if name.startswith("data/")} & folder.names()

    (restored,) = table.call("restore_files", "path_like => '%orphan%'")

    assert restored["restored_files_count"] == 1
    assert folder.read("data/orphan.parquet") == b"left by a writer that died"


@IN_BOTH
def test_spark_and_icewright_commit_at_once_and_lose_no_row(lake):
    table = lake.create(properties={"commit.retry.num-retries": "50", "commit.retry.min-wait-ms": "10"})
    ours = []

    with ThreadPoolExecutor(1) as thread:
        theirs = thread.submit(table.insert_ids, *(range(id, id + 1) for id in range(4)))
        while not theirs.done() and len(ours) < 15:
            ours.append(100 + len(ours))
            insert(table, ours[-1])
        theirs.result()

    assert table.ids() == [0, 1, 2, 3, *ours]
    assert table.metadata_file.endswith(f"/v{1 + 4 + len(ours)}.metadata.json")
    assert not [name for name in Folder(table).names() if "metadata.json" in name and "/v" not in name]


@pytest.mark.parametrize(
    ("warehouse", "hint"),
    [("disk", b"1"), ("disk", b""), ("disk", None)]
    + [pytest.param("hdfs", hint, marks=pytest.mark.hdfs) for hint in (b"1", None)],
    indirect=["warehouse"],
)
def test_the_newest_version_is_found_whatever_the_hint_says_and_the_hint_is_mended(lake, hint):
    table = lake.create()
    table.insert_ids(range(2))
    folder = Folder(table)
    folder.delete(HINT)
    if hint is not None:
        folder.write(HINT, hint)

    insert(table, 2)

    # With Java's checksum of the old hint still beside it, this read would fail.
    assert folder.read(HINT) == b"3"
    assert table.ids() == [0, 1, 2]


@ON_DISK
def test_a_table_with_gzipped_metadata_keeps_it_so(lake):
    table = lake.create(properties={"write.metadata.compression-codec": "gzip"})

    insert(table, 1)

    assert Folder(table).read("metadata/v2.gz.metadata.json").startswith(b"\x1f\x8b")
    table.insert_ids(range(2, 3))
    assert lake.server.sql(f"SELECT id FROM {table} ORDER BY id") == [{"id": 1}, {"id": 2}]


@ON_DISK
def test_hadoops_checksum_files_stay_with_live_files_and_go_with_the_others(lake):
    table = lake.create()
    table.insert_ids(range(2), range(2, 4))
    checksums = {path: path.with_name(path.name[1:-4]) for path in table.folder.rglob(".*.crc")}

    maintain(table)

    del checksums[table.folder / "metadata/.version-hint.text.crc"]
    assert {file.exists() for file in checksums.values()} == {True, False}
    assert [checksum for checksum, file in checksums.items() if checksum.exists() != file.exists()] == []


@IN_BOTH
def test_spark_uses_a_table_that_icewright_created_and_nested_schemas_are_found(lake):
    table = Table(lake, "t")
    lake.server.sql(f"CREATE SCHEMA {lake.name}.sales", f"CREATE TABLE {table} (id int, v text)")
    insert(table, 1)
    table.insert_ids(range(2, 3))
    lake.spark.sql(f"CREATE TABLE {lake.name}.sales.north.deep USING iceberg AS SELECT * FROM {table}")

    assert lake.server.sql(f"SELECT sum(id) AS sum FROM {lake.name}.sales.north.deep") == [{"sum": 3}]
    assert error_of(lake.server, f"CREATE TABLE {table} (id int)").sqlstate == "42P07"


@ON_DISK
def test_a_table_cannot_be_dropped_or_registered_since_its_folder_is_its_entry(lake):
    table = lake.create()
    files = table.on_disk()
    register = system("register_table", f"{lake.name}.sales.twin", metadata_file=table.metadata_file)

    for statement in (f"DROP TABLE {table}", register):
        assert error_of(lake.server, statement).sqlstate == "0A000"

    assert table.on_disk() == files


@pytest.mark.parametrize("given_in", ["properties", "HADOOP_CONF_DIR"])
def test_a_name_service_is_reached_through_its_live_name_node_as_the_user_given(hdfs, tmp_path, given_in):
    settings = {
        "dfs.nameservices": "lake",
        "dfs.ha.namenodes.lake": "one,two",
        "dfs.namenode.rpc-address.lake.one": f"127.0.0.1:{free_port()}",
        "dfs.namenode.rpc-address.lake.two": hdfs.uri.removeprefix("hdfs://"),
    }
    env = {"HADOOP_USER_NAME": "upkeep", "HADOOP_CONF_DIR": str(tmp_path)}
    if given_in == "HADOOP_CONF_DIR":
        pairs = (f"<property><name>{k}</name><value>{v}</value></property>" for k, v in settings.items())
        (tmp_path / "hdfs-site.xml").write_text(f"<configuration>{''.join(pairs)}</configuration>")
        settings = {}
    warehouse = hdfs.create_folder().replace(hdfs.uri, "hdfs://lake")
    table = create(HadoopCatalog(CATALOG, warehouse=warehouse, **hdfs.properties), "sales", "orders")
    config = data_source(CATALOG, settings, type="hadoop", warehouse=warehouse)

    with Server(tmp_path / "server", config, env) as server:
        server.sql(f"INSERT INTO {CATALOG}.sales.orders VALUES (1, 'north')")

    assert rows(table) == [{"id": 1, "region": "north"}]
    assert hdfs.files.info(table.metadata_location.removeprefix("hdfs://lake"))["owner"] == "upkeep"


def test_in_a_bucket_the_catalog_is_read_only_and_says_why(minio, tmp_path):
    bucket, orders = minio.create_bucket(), f"{CATALOG}.sales.orders"
    warehouse = f"s3://{bucket}/warehouse"
    table = create(HadoopCatalog(CATALOG, warehouse=warehouse, **minio.properties), "sales", "orders")
    append(table, "north", 1)
    append(table, "north", 2)
    keys = minio.keys_with_trash(bucket)
    changes = [
        f"INSERT INTO {orders} VALUES (3, 'north')",
        f"OPTIMIZE {orders}",
        system("remove_orphan_files", orders),
        f"CREATE TABLE {CATALOG}.sales.returns (id int)",
        f"CREATE SCHEMA {CATALOG}.web",
    ]

    with Server(
        tmp_path, data_source(CATALOG, minio.properties, type="hadoop", warehouse=warehouse)
    ) as server:
        assert server.sql(f"SELECT * FROM {orders} ORDER BY id") == rows(table)
        for statement in changes:
            error = error_of(server, statement)
            assert error.sqlstate == "25006" and "atomic rename" in str(error), (statement, error)

    assert minio.keys_with_trash(bucket) == keys
