"""`trash.orphan_days` and `trash.expired_days`, from each place where they can be set."""

from datetime import timedelta

import pytest

from cleanup.losses import attempt, overwritten, trash
from harness.calls import remove_orphans, sweep
from harness.lake import files_with_trash, reachable_files
from harness.results import error_of, succeed
from harness.server import Server
from harness.tables import CONTROL, fragmented, orphan


def setting(level, name, value):
    return {
        "system": f"ALTER SYSTEM SET trash.{name} = {value}",
        "session": f"SET trash.{name} = {value}",
        "table": f"ALTER TABLE {CONTROL} SET TBLPROPERTIES ('icewright.trash.{name}' = '{value}')",
    }[level]


def shown(server, name, *first):
    return int(server.sql(*first, f"SHOW trash.{name}")[0][f"trash.{name}"])


def days_kept(server):
    return {
        (row["operation"], (row["purge_after"] - row["removed_at"]) / timedelta(days=1))
        for row in trash(server)
    }


def test_by_default_orphans_are_kept_for_7_days_and_expired_files_not_at_all(lake, server):
    orphan(overwritten(lake))

    succeed(server, sweep())

    assert (shown(server, "orphan_days"), shown(server, "expired_days")) == (7, 0)
    assert days_kept(server) == {("orphans", 7)}


@pytest.mark.parametrize("level", ["config", "system", "session", "table"])
def test_both_settings_take_effect_from_each_level(lake, level):
    orphan(overwritten(lake))
    days = {"orphan_days": 2, "expired_days": 3}
    config = "[trash]\n" + "".join(f"{name} = {value}\n" for name, value in days.items())
    first = [] if level == "config" else [setting(level, name, value) for name, value in days.items()]

    with Server(lake.data_dir, config if level == "config" else "") as server:
        succeed(server, *first, sweep())

        assert days_kept(server) == {("orphans", 2), ("snapshots", 3)}
        assert shown(server, "orphan_days") == (2 if level in ("config", "system") else 7)


def test_with_0_days_an_orphan_is_deleted_at_once(lake, server):
    table = fragmented(lake, files=1)
    orphan(table)

    succeed(server, setting("session", "orphan_days", 0), remove_orphans())

    assert files_with_trash(table.location()) == reachable_files(table)


def test_the_table_beats_the_session_which_beats_the_system_which_beats_the_config(lake):
    table = fragmented(lake, files=1)
    steps = [
        (setting("system", "orphan_days", 2), 2),
        (setting("session", "orphan_days", 3), 3),
        (setting("table", "orphan_days", 4), 4),
        (f"ALTER TABLE {CONTROL} UNSET TBLPROPERTIES ('icewright.trash.orphan_days')", 3),
        ("RESET trash.orphan_days", 2),
        ("ALTER SYSTEM RESET trash.orphan_days", 1),
    ]
    with Server(lake.data_dir, "[trash]\norphan_days = 1\n") as server, server.connect() as connection:
        for number, (statement, days) in enumerate(steps):
            orphan(table, f"data/step-{number}")
            connection.execute(statement)
            connection.execute(remove_orphans())
            query = f"SELECT removed_at, purge_after FROM {CONTROL}.trash WHERE path LIKE '%step-{number}'"
            ((removed_at, purge_after),) = connection.execute(query).fetchall()
            assert purge_after - removed_at == timedelta(days=days), statement


def test_a_system_setting_survives_a_restart(lake):
    with Server(lake.data_dir) as server:
        server.sql(setting("system", "expired_days", 5))

    with Server(lake.data_dir) as server:
        assert shown(server, "expired_days") == 5


def test_a_shorter_setting_does_not_hasten_the_purge_of_what_is_in_the_trash(lake, server, clock):
    orphan(fragmented(lake, files=1))
    succeed(server, remove_orphans())
    clock.advance(days=2)

    succeed(server, setting("session", "orphan_days", 0), remove_orphans())

    assert days_kept(server) == {("orphans", 7)}


def test_a_value_that_is_no_number_of_days_is_refused(server):
    statements = [
        setting(level, "orphan_days", value) for level in ("session", "system") for value in (-1, "'x'")
    ]

    assert [error_of(server, statement).sqlstate for statement in statements] == ["22023"] * 4


def test_a_table_property_that_is_no_number_of_days_removes_nothing_and_is_named(lake, server):
    stray = orphan(fragmented(lake, files=1, properties={"icewright.trash.orphan_days": "a week"}))

    answer = attempt(server, remove_orphans())

    assert stray.exists()
    assert "icewright.trash.orphan_days" in answer
