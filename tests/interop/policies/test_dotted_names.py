"""The table `b.c` of the schema `a`, and the table `c` of the schema `a.b`, share no state."""

import pytest

from harness.lake import data_files
from harness.tables import NOTES, break_metadata, notes
from policies.steering import ON, RUN, metrics

DOTTED, NESTED = ("a", "b.c"), ("a.b", "c")
EITHER_WAY = pytest.mark.parametrize(("one", "other"), [(DOTTED, NESTED), (NESTED, DOTTED)], ids=str)


def create(lake, name):
    schema, table = name
    lake.catalog.create_namespace_if_not_exists(schema)
    table = lake.catalog.create_table((*schema.split("."), table), NOTES)
    table.append(notes([1]))
    table.append(notes([2]))
    return table


def call(procedure, name, *arguments):
    target = '"{}"."{}"'.format(*name)
    return f"CALL system.{procedure}({', '.join([repr(target), *arguments])})"


def column(server, view, name):
    return {(row["schema"], row["table"]): row[name] for row in server.sql(f"SELECT * FROM system.{view}")}


@EITHER_WAY
def test_disabling_one_leaves_the_other_maintained(lake, server, one, other):
    tables = {name: create(lake, name) for name in (one, other)}

    server.sql(call("set_policy", one, "enabled => false"), ON, RUN)

    assert column(server, "policies", "enabled") == {one: False, other: True}
    assert {name: len(data_files(table)) for name, table in tables.items()} == {one: 2, other: 1}


@EITHER_WAY
def test_resetting_one_keeps_the_others_policy(lake, server, one, other):
    for name, days in [(one, 2), (other, 3)]:
        create(lake, name)
        server.sql(call("set_policy", name, f"snapshot_retention_days => {days}"))

    server.sql(call("reset_policy", one))

    assert column(server, "policies", "snapshot_retention_days") == {one: 7, other: 3}


def test_a_run_on_one_does_not_count_for_the_other(lake, server):
    create(lake, DOTTED)
    server.sql(ON, RUN)
    later = create(lake, NESTED)

    assert column(server, "table_health", "last_success")[NESTED] is None
    server.sql(RUN)
    assert len(data_files(later)) == 1


def test_each_has_its_own_count_of_failures(lake, server):
    break_metadata(create(lake, DOTTED))
    create(lake, NESTED)

    server.sql(ON, RUN)

    for view in ("policies", "table_health"):
        assert column(server, view, "failures_in_a_row") == {DOTTED: 1, NESTED: 0}
    counts = [count for name, count in metrics(server).items() if "table_failures_in_a_row" in name]
    assert 0 in counts and 1 in counts
