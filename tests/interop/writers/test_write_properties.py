"""Pages, dictionaries, delete files and manifests are written as the table's properties say."""

import keyword
import random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pyiceberg.avro.file import AvroFile
from pyiceberg.manifest import DataFileContent

from harness.calls import system
from harness.delete_files import commit_deletes, position_deletes
from harness.lake import Lake, data_files, live_files, local_path, manifests, rows
from harness.results import error_of
from harness.server import Server
from harness.tables import NOTES, fragmented
from writers.foreign import append, rewrite_all, write
from writers.pages import DICTIONARY, V1, V2, pages

VERSION, DICTIONARY_OF = "write.parquet.page-version", "write.parquet.dict-encoding-enabled.column."
DATA, DELETE = "write.parquet.", "write.delete.parquet."
MANIFEST_CODEC, MANIFEST_LEVEL = "write.manifest.compression-codec", "write.manifest.compression-level"
NESTED = pa.schema(
    {
        "city": pa.string(),
        "zone": pa.int64(),
        "place": pa.struct({"kind": pa.string(), "floor": pa.int64()}),
        "tags": pa.list_(pa.string()),
    }
)
# Row groups of the larger size are copied without decoding, where the properties allow it.
SIZES = pytest.mark.parametrize("size", [100, 100_000], ids=["small_files", "files_fit_to_copy"])
DELETED_ROWS = 10_000


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    return Lake(tmp_path_factory.mktemp("lake"))


@pytest.fixture(scope="module")
def server(lake):
    with Server(lake.data_dir) as server:
        yield server


@pytest.fixture
def name():
    return f"sales.t{random.getrandbits(64)}"


def set_properties(table, properties):
    table.refresh().transaction().set_properties(properties).commit_transaction()


@pytest.fixture
def compacted(lake, server, name):
    """The file that two of PyArrow's, written with these settings, are merged into."""

    def compact(size, properties, **settings):
        table = lake.create(name, NESTED)
        sample = [
            {"city": "Oslo", "zone": 1, "place": {"kind": "shop", "floor": 2}, "tags": ["a", "b"]},
            {"city": None, "zone": 2, "place": None, "tags": []},
        ]
        content = pa.Table.from_pylist(sample, table.schema().as_arrow()).take([0, 1] * (size // 2))
        append(table, write(table, content, **settings), write(table, content, **settings))
        before = table.scan().to_arrow()
        set_properties(table, properties)
        server.sql(rewrite_all(name))
        (path,) = data_files(table)
        assert table.scan().to_arrow().equals(before)
        return path

    return compact


def versions(path):
    return {page.kind for column in pages(path).values() for page in column} - {DICTIONARY}


def with_dictionary(path):
    return {name for name, column in pages(path).items() if DICTIONARY in {page.kind for page in column}}


@SIZES
@pytest.mark.parametrize(("given", "wanted", "kind"), [("1.0", "v2", V2), ("2.0", "v1", V1)])
def test_every_page_has_the_tables_version(compacted, size, given, wanted, kind):
    assert versions(compacted(size, {VERSION: wanted}, data_page_version=given)) == {kind}


def test_pages_are_of_version_1_by_default(compacted):
    assert versions(compacted(100, {}, data_page_version="2.0")) == {V1}


def test_a_page_version_may_be_given_by_parquets_own_name(compacted):
    assert versions(compacted(100, {VERSION: "PARQUET_2_0"})) == {V2}


@SIZES
def test_a_column_whose_dictionary_is_turned_off_has_none(compacted, size):
    switches = {"city": "false", "zone": "true", "place.kind": "FALSE", "tags.element": "false"}
    path = compacted(size, {DICTIONARY_OF + column: switch for column, switch in switches.items()})
    assert with_dictionary(path) == {"zone", "place.floor"}


def test_an_insert_obeys_them_too(lake, server, name):
    table = lake.create(name, NOTES, properties={VERSION: "v2", f"{DICTIONARY_OF}note": "false"})
    server.sql(f"INSERT INTO {name} VALUES (1, 'a'), (1, 'a')")
    (path,) = data_files(table)
    assert (versions(path), with_dictionary(path)) == ({V2}, {"id"})
    assert rows(table) == [{"id": 1, "note": "a"}] * 2


@pytest.mark.parametrize(("key", "value"), [(VERSION, "v3"), (MANIFEST_CODEC, "lzo")])
def test_a_value_that_java_refuses_is_named_and_nothing_is_committed(lake, server, name, key, value):
    table = fragmented(lake, name)
    set_properties(table, {key: value})
    before = table.metadata_location

    assert value in str(error_of(server, rewrite_all(name)))
    assert table.refresh().metadata_location == before


@pytest.fixture
def rewritten_deletes(lake, server, name):
    """Rewrites a table's one delete file under these further properties, and returns the new one."""
    table = lake.create(name, NOTES)
    append(table, write(table, {"id": range(2 * DELETED_ROWS), "note": [None] * 2 * DELETED_ROWS}))
    deleted = sorted(random.Random(1).sample(range(2 * DELETED_ROWS), DELETED_ROWS))
    commit_deletes(table, [position_deletes(table, live_files(table)[0], deleted)])

    def rewrite(properties):
        set_properties(table, properties)
        server.sql(system("rewrite_position_delete_files", name, options={"rewrite-all": "true"}))
        (file,) = (file for file in live_files(table) if file.content == DataFileContent.POSITION_DELETES)
        kept = table.scan(selected_fields=("id",)).to_arrow()["id"].to_pylist()
        assert sorted(kept + deleted) == list(range(2 * DELETED_ROWS))
        return local_path(file.file_path)

    return rewrite


def codec(path):
    return pq.read_metadata(path).row_group(0).column(1).compression


def position_pages(path):
    return [page for page in pages(path)["pos"] if page.kind != DICTIONARY]


# Each setting: a value, another that it must beat, and how a file shows the first.
SETTINGS = {
    "compression-codec": ("gzip", "snappy", lambda path: codec(path) == "GZIP"),
    "row-group-size-bytes": ("4096", "99999999", lambda path: pq.read_metadata(path).num_row_groups > 1),
    "page-size-bytes": ("1024", "99999999", lambda path: len(position_pages(path)) > 2),
    "page-row-limit": ("2048", "99999", lambda path: max(p.values for p in position_pages(path)) <= 2048),
    "dict-size-bytes": (
        "16",
        "99999999",
        lambda path: sum(page.uncompressed_bytes for page in pages(path)["file_path"]) > DELETED_ROWS,
    ),
    "page-version": ("v2", "v1", lambda path: versions(path) == {V2}),
}


@pytest.mark.parametrize("setting", SETTINGS)
def test_a_delete_file_follows_the_data_files_setting_until_it_has_its_own(rewritten_deletes, setting):
    value, other, shows_value = SETTINGS[setting]
    assert shows_value(rewritten_deletes({DATA + setting: value}))
    assert not shows_value(rewritten_deletes({DELETE + setting: other}))
    assert shows_value(rewritten_deletes({DATA + setting: other, DELETE + setting: value}))


def test_a_delete_file_has_its_own_compression_level(rewritten_deletes):
    fast = rewritten_deletes({f"{DATA}compression-level": "19", f"{DELETE}compression-level": "1"})
    small = rewritten_deletes({f"{DATA}compression-level": "1", f"{DELETE}compression-level": "19"})
    assert small.stat().st_size < fast.stat().st_size


def test_the_settings_of_delete_files_leave_data_files_alone(compacted):
    path = compacted(100, {f"{DELETE}compression-codec": "gzip", f"{DELETE}page-version": "v2"})
    assert (codec(path), versions(path)) == ("ZSTD", {V1})


def avro_codecs(table):
    def codec_of(manifest):
        with AvroFile(table.io.new_input(manifest.manifest_path)) as file:
            return file.header.meta.get("avro.codec", "null")

    return {codec_of(manifest) for manifest in manifests(table)}


@pytest.mark.parametrize(
    ("properties", "in_avro"),
    [
        ({"write.avro.compression-codec": "zstd"}, "deflate"),
        ({MANIFEST_CODEC: "gzip"}, "deflate"),
        ({MANIFEST_CODEC: "ZSTD"}, "zstandard"),
        ({MANIFEST_CODEC: "uncompressed", MANIFEST_LEVEL: "5"}, "null"),
    ],
)
def test_manifests_have_the_tables_codec(lake, server, name, properties, in_avro):
    table = fragmented(lake, name)
    before = rows(table)
    set_properties(table, properties)

    for statement in (system("rewrite_manifests", name), rewrite_all(name)):
        server.sql(statement)
        assert (avro_codecs(table), rows(table)) == ({in_avro}, before)


def test_manifests_can_be_compressed_with_snappy(lake, server, name):
    """PyIceberg needs a further package to read them, so Icewright reads the rows."""
    table = fragmented(lake, name)
    before = rows(table)
    set_properties(table, {MANIFEST_CODEC: "snappy"})

    server.sql(rewrite_all(name))

    assert avro_codecs(table) == {"snappy"}
    assert sorted(server.sql(f"SELECT * FROM {name}"), key=repr) == before


@pytest.mark.parametrize(("codec", "highest"), [("gzip", "9"), ("zstd", "19")])
def test_manifests_have_the_tables_compression_level(lake, server, name, codec, highest):
    table = lake.create(name, NOTES)
    # Paths are random, and no level shrinks them. A long text as a bound gives a higher one its gain.
    note = " ".join(random.Random(1).choices(keyword.kwlist, k=6000))
    bounds = {table.schema().find_field("note").field_id: note.encode()}
    append(table, write(table, {"id": [1], "note": [note]}), lower_bounds=bounds)

    def bytes_at(level):
        set_properties(table, {MANIFEST_CODEC: codec, MANIFEST_LEVEL: level})
        append(table, write(table, {"id": [0], "note": ["a"]}))
        server.sql(system("rewrite_manifests", name))
        (manifest,) = manifests(table)
        return manifest.manifest_length

    # The second manifest has an entry more.
    assert bytes_at("1") > 1.03 * bytes_at(highest)
