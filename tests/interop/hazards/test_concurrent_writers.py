"""Writers commit between a rewrite's plan and its commit. They win, and no deleted row comes back."""

import pytest

from hazards.checker import interleaved
from hazards.java_api import delete_by_equality
from hazards.table import EQUALITY_DELETES, MERGE_ON_READ, REMOVALS, V3, options

WITH_ROW_DELETES = pytest.mark.parametrize("properties", [MERGE_ON_READ, V3], ids=["v2", "v3"])


def two_files(catalog, properties=MERGE_ON_READ):
    table = catalog.create(properties=properties)
    table.insert_ids(range(3), range(3, 6))
    return table


@WITH_ROW_DELETES
@pytest.mark.parametrize(
    "statement",
    ["DELETE FROM $t WHERE id = 2", "UPDATE $t SET v = 'new' WHERE id = 2"],
    ids=["delete", "update"],
)
def test_a_position_delete_during_compaction_holds(rest, proxy, properties, statement):
    table = two_files(rest, properties)

    with interleaved(table, proxy, lambda: table.sql(statement)):
        table.optimize("compact")

    assert table.file_counts() == (1, 0)


def test_each_retry_looks_for_new_position_deletes(rest, proxy):
    table = two_files(rest)

    with interleaved(table, proxy, lambda: table.insert_ids(range(6, 8)), lambda: table.delete("id = 2")):
        table.optimize("compact")

    assert table.file_counts() == (1, 0)


def test_a_position_delete_is_seen_after_its_snapshot_has_expired(rest, proxy):
    table = two_files(rest)

    def delete_and_hide_the_history():
        table.delete("id = 2")
        table.insert_ids(range(6, 8))
        table.java.expireSnapshots().expireOlderThan(2**62).commit()
        assert len(table.snapshot_ids) == 1

    with interleaved(table, proxy, delete_and_hide_the_history):
        table.optimize("compact")

    assert table.file_counts() == (1, 0)


@pytest.mark.parametrize("merge", [{}, {"commit.manifest.min-count-to-merge": "2"}], ids=["plain", "merging"])
def test_an_equality_delete_during_compaction_applies_to_the_output(rest, proxy, merge):
    table = two_files(rest, MERGE_ON_READ | merge)
    inputs = table.paths()

    def upsert():
        delete_by_equality(table, id=[2])
        table.insert_ids(range(6, 7))

    with interleaved(table, proxy, upsert):
        table.optimize("compact", "manifests")

    assert table.ids() == [0, 1, 3, 4, 5, 6]
    assert not inputs & table.paths()
    assert len(table.files(EQUALITY_DELETES)) == 1


@pytest.mark.parametrize("rival", ["compaction", "copy_on_write_delete", "rollback"])
def test_inputs_that_another_writer_removed_are_not_swapped_in_again(rest, proxy, rival):
    table = two_files(rest, {})
    first = table.snapshot_ids[0]
    write = {
        "compaction": lambda: table.spark_call("rewrite_data_files", options(rewrite_all=True)),
        "copy_on_write_delete": lambda: table.delete("id = 2"),
        "rollback": lambda: table.spark_call("rollback_to_snapshot", f"snapshot_id => {first}"),
    }[rival]

    with interleaved(table, proxy, write):
        table.optimize("compact")

    assert table.file_counts() == (1, 0)


def test_a_rollback_that_undoes_a_delete_brings_its_row_back(rest, proxy):
    """The inputs are all still live, but the output lacks a row that the table has again."""
    table = two_files(rest)
    before_delete = table.head
    table.delete("id = 2")

    def roll_back():
        table.spark_call("rollback_to_snapshot", f"snapshot_id => {before_delete}")

    with interleaved(table, proxy, roll_back):
        table.optimize("compact")

    assert table.ids() == list(range(6))


def test_a_delete_written_during_clean_up_is_not_taken_for_dangling(rest, proxy):
    table = rest.create(partitioned_by="v", properties=MERGE_ON_READ)
    table.insert("(1, 'a'), (2, 'a'), (3, 'b'), (4, 'b')")
    table.delete("id = 1")

    with interleaved(table, proxy, lambda: table.delete("id = 3")):
        table.optimize("compact")

    assert table.ids() == [2, 4]
    assert table.sql("SELECT count(*) AS n FROM $t.delete_files WHERE partition.v = 'a'") == [{"n": 0}]


def test_a_column_added_and_filled_during_compaction_keeps_its_values(rest, proxy):
    table = two_files(rest)

    def add_and_fill():
        table.alter("ADD COLUMN extra string")
        table.sql("UPDATE $t SET extra = 'filled' WHERE id = 2")
        table.insert("(6, 'v6', 'inserted')")

    with interleaved(table, proxy, add_and_fill):
        table.optimize("compact")

    assert table.file_counts() == (1, 0)


def test_replaced_vectors_of_an_unrelated_file_are_no_conflict(rest, proxy):
    table = rest.create(partitioned_by="v", properties=V3)
    table.insert("(1, 'a'), (2, 'b'), (3, 'b'), (4, 'b')", "(5, 'a')")

    def delete_twice():
        table.delete("id = 2")
        table.delete("id = 3")

    with interleaved(table, proxy, delete_twice):
        (result,) = table.call("rewrite_data_files", options(min_input_files=2), "where => 'v = \"a\"'")

    assert (result["rewritten_data_files_count"], result["added_data_files_count"]) == (2, 1)
    assert table.file_counts() == (2, 1)
    assert len(list(table.folder.glob("data/v=a/*.parquet"))) == 3, "the rewrite was done twice"


def test_a_manifest_rewrite_keeps_what_a_writer_changed_meanwhile(rest, proxy):
    table = two_files(rest, {})

    with interleaved(table, proxy, lambda: table.delete("id = 2")):
        table.optimize("manifests")

    assert table.ids() == [0, 1, 3, 4, 5]


@pytest.mark.parametrize("ref", ["main", "moved"])
def test_a_ref_pointed_at_an_expiring_snapshot_keeps_it(rest, proxy, ref):
    table = two_files(rest)
    old = table.head
    table.sql("INSERT OVERWRITE $t VALUES (6, 'v6')")
    table.alter("CREATE BRANCH moved")

    with interleaved(table, proxy, lambda: table.java.manageSnapshots().replaceBranch(ref, old).commit()):
        table.optimize(*REMOVALS)

    assert table.metadata["refs"][ref]["snapshot-id"] == old


def test_a_tag_made_during_an_expiry_commit_is_reported_and_keeps_its_files(rest, proxy):
    """The REST protocol cannot assert that no ref is new, so the catalog drops the tag."""
    table = two_files(rest)
    old = table.head
    table.sql("INSERT OVERWRITE $t VALUES (6, 'v6')")
    files = table.on_disk()
    proxy.before_commit(lambda: table.java.manageSnapshots().createTag("late", old).commit())

    status, details = table.attempt(*REMOVALS)

    assert status == 1 and 'the ref "late"' in details, details
    assert files <= table.on_disk()
