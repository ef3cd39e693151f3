"""How arguments reach a procedure: by position, name, parameter or expression; and how wrong ones fail."""

from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from psycopg.types.numeric import Int2, Int4, Int8

from harness.calls import CACHE_TABLES, ago, remove_orphans, sweep, system
from harness.lake import Lake, data_files
from harness.results import error_of, operations_in, succeed
from harness.server import Server, data_source
from harness.tables import CONTROL, NOTES, fragmented, orphan, snapshot_ids, with_history

TENTH_OF_JANUARY = datetime(2025, 1, 10, 12, 13, 14, tzinfo=UTC)
MIDNIGHT = datetime(2025, 1, 10, tzinfo=UTC)
MARGIN = timedelta(milliseconds=100)


@pytest.fixture(scope="module")
def healthy_lake(tmp_path_factory):
    lake = Lake(tmp_path_factory.mktemp("healthy"))
    with Server(lake.data_dir) as server:
        yield lake.create(CONTROL, NOTES), server


@pytest.fixture
def assert_threshold(healthy_lake):
    """Checks which instant a call took as its orphan threshold, with a file on each side of that instant."""
    table, server = healthy_lake

    def check(instant, call, parameters=None, time_zone=None, margin=MARGIN):
        older, newer = orphan(table, "older", instant - margin), orphan(table, "newer", instant + margin)
        with server.connect() as connection:
            if time_zone:
                connection.execute(f"SET TIME ZONE '{time_zone}'")
            assert [row[3] for row in connection.execute(call, parameters)] == [0]
        assert (older.exists(), newer.exists()) == (False, True)

    return check


def with_threshold(expression):
    return f"CALL {CACHE_TABLES}(remove_orphan_files_older_than => {expression})"


@pytest.mark.parametrize(
    ("text", "instant"),
    [
        ("10-01-2025 12:13:14", TENTH_OF_JANUARY),
        ("10-01-2025", MIDNIGHT),
        ("10-01-2025 12:13:14.5", TENTH_OF_JANUARY + timedelta(seconds=0.5)),
        ("10-01-2025 14:13:14+02:00", TENTH_OF_JANUARY),
        ("2025-01-10", MIDNIGHT),
        ("2025-01-10 12:13:14", TENTH_OF_JANUARY),
        ("2025-01-10T12:13:14Z", TENTH_OF_JANUARY),
        ("2025-01-10T07:13:14.000-05:00", TENTH_OF_JANUARY),
    ],
)
def test_a_timestamp_is_day_first_or_iso(assert_threshold, text, instant):
    assert_threshold(instant, remove_orphans(text))


@pytest.mark.parametrize("text", ["10-01-2025 13:13:14", "2025-01-10T12:13:14Z"])
def test_the_sessions_time_zone_applies_unless_there_is_an_offset(assert_threshold, text):
    assert_threshold(TENTH_OF_JANUARY, remove_orphans(text), time_zone="Europe/Madrid")


@pytest.mark.parametrize(
    "expression",
    [
        "TIMESTAMP '2025-01-10 12:13:14'",
        "TIMESTAMP '10-01-2025 12:13:14'",
        "'10-01-2025 12:13:14'::timestamp",
    ],
)
def test_a_typed_literal_is_read_as_plain_text_is(assert_threshold, expression):
    assert_threshold(TENTH_OF_JANUARY, with_threshold(expression))


def test_an_argument_may_be_a_constant_expression(assert_threshold):
    assert_threshold(ago(days=7), with_threshold("now() - interval '7 days'"), margin=timedelta(hours=1))


@pytest.mark.parametrize("placeholder", ["%t", "%b"], ids=["text", "binary"])
@pytest.mark.parametrize(
    ("value", "instant"),
    [
        pytest.param(TENTH_OF_JANUARY, TENTH_OF_JANUARY, id="timestamptz"),
        pytest.param(datetime(2025, 1, 10, 13, 13, 14), TENTH_OF_JANUARY, id="timestamp"),
        pytest.param(MIDNIGHT.date(), MIDNIGHT - timedelta(hours=1), id="date"),
        pytest.param("10-01-2025 13:13:14", TENTH_OF_JANUARY, id="string"),
    ],
)
def test_a_timestamp_may_be_a_parameter(assert_threshold, placeholder, value, instant):
    assert_threshold(instant, with_threshold(placeholder), [value], time_zone="Europe/Madrid")


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
def test_all_ten_arguments_may_be_parameters_of_a_prepared_call(lake, server, binary):
    table = with_history(lake, days=[40, 30, 20, 10])
    before = snapshot_ids(table)
    call = f"CALL {CACHE_TABLES}({', '.join(['%b' if binary else '%t'] * 10)})"

    with server.connect() as connection:
        for count in (Int8(4), Int4(3), Int2(2), Int2(1)):
            values = [
                "admin_denodo_mpp",
                "embedded_mpp",
                None,
                False,
                False,
                False,
                None,
                True,
                ago(days=1),
                count,
            ]
            (row,) = connection.execute(call, values, prepare=True, binary=binary)
            assert row[:4] == ("lake", "sales", "vdb_cache_orders", 0)
            assert snapshot_ids(table) == before[-count:]


def test_positional_arguments_may_be_followed_by_named_ones_in_any_letter_case(lake, server):
    fragmented(lake)
    call = f"call {CACHE_TABLES.lower()}(null, 'embedded_mpp', TRUE, false, REMOVE_Snapshots => false);"
    assert operations_in(succeed(server, call)) == ["manifests", "stats", "orphans"]


def test_a_table_is_found_by_catalog_by_database_name_or_by_search_path(lake, tmp_path):
    other_lake = Lake(tmp_path / "other", "prod")
    fragmented(lake, "sales.orders", files=2)
    fragmented(other_lake, "sales.orders", files=3)

    with Server(lake.data_dir, data_source("prod", type="sql", uri=other_lake.uri)) as server:

        def files_of(table, dbname, setting="SET TIME ZONE 'UTC'", catalog=""):
            call = system("rewrite_data_files", table, options={"rewrite-all": "true"})
            with server.connect(dbname=dbname) as connection:
                connection.execute(setting)
                (row,) = connection.execute(f"EXPLAIN {call}".replace("system.", f"{catalog}system."))
                return row[4]

        assert files_of("sales.orders", "postgres") == files_of("sales.orders", "admin") == 3
        assert files_of("sales.orders", "lake") == files_of("lake.sales.orders", "prod") == 2
        assert files_of("sales.orders", "prod", catalog="lake.") == 2
        assert files_of("orders", "lake", "SET search_path = nowhere, sales") == 2


@pytest.mark.parametrize(
    "text",
    [
        "01-20-2025",
        "10-01-25",
        "25-01-10",
        "01/10/2025",
        "2025-20-01",
        "31-02-2025",
        "10-01-2025 25:00:00",
        "",
    ],
)
def test_a_timestamp_that_could_be_misread_is_refused(idle_server, text):
    error = error_of(idle_server, sweep(remove_snapshots_older_than=text))
    assert error.sqlstate == "22007"
    assert "remove_snapshots_older_than" in str(error)


@pytest.mark.parametrize(
    ("call", "sqlstate", "named"),
    [
        ("CALL optimize_cache()", "42883", "optimize_cache"),
        (sweep(remove_snapshots_retain_last=0), "22023", "remove_snapshots_retain_last"),
        (sweep(remove_snapshots_retain_last=-1), "22023", "remove_snapshots_retain_last"),
        (sweep(remove_snapshots_retain_last="many"), "22023", "remove_snapshots_retain_last"),
        (f"CALL {CACHE_TABLES}(remove_snapshots_retain_last => 1.5)", "22023", "retain_last"),
        (sweep(compute_stats="perhaps"), "22023", "compute_stats"),
        (sweep(compact_files=True), "42883", "compact_files"),
        (f"CALL {CACHE_TABLES}(null, null, true, compute_stats => true)", "22023", "compute_stats"),
        (f"CALL {CACHE_TABLES}({'null, ' * 10}true)", "42883", "10"),
        (f"CALL {CACHE_TABLES}('admin_denodo_mpp', 'no_such_source')", "22023", "no_such_source"),
        (f"CALL {CACHE_TABLES}('no_such_database', 'embedded_mpp')", "22023", "no_such_database"),
        ("CALL system.rewrite_data_files()", "22023", "table"),
        (system("rewrite_data_files", "sales.missing"), "42P01", "missing"),
        (system("rewrite_data_files", CONTROL, options={"min-files": 1}), "22023", "min-files"),
        (system("rewrite_data_files", CONTROL, options={"min-input-files": "x"}), "22023", "min-input-files"),
        (system("rewrite_data_files", CONTROL, strategy="shuffle"), "22023", "shuffle"),
        (system("expire_snapshots", CONTROL, retain_last=0), "22023", "retain_last"),
        (system("remove_orphan_files", CONTROL, prefix_mismatch_mode="DELETE"), "22023", "prefix_mismatch"),
        (system("compute_table_stats", CONTROL, columns=["colour"]), "22023", "colour"),
    ],
)
def test_a_wrong_call_is_an_error_that_names_the_mistake_and_changes_nothing(
    idle_server, call, sqlstate, named
):
    error = error_of(idle_server, call)
    assert (error.sqlstate, named in str(error)) == (sqlstate, True), error


def test_a_misspelt_name_gets_a_suggestion(idle_server):
    assert CACHE_TABLES in str(error_of(idle_server, f"CALL {CACHE_TABLES[:-1]}()")).upper()
    assert "compute_stats" in str(error_of(idle_server, sweep(compute_stat=True)))


@pytest.mark.parametrize("parameters", [None, ["never"]], ids=["simple", "extended"])
def test_a_session_goes_on_after_an_error(lake, server, parameters):
    table = fragmented(lake)
    with server.connect() as connection:
        with pytest.raises(psycopg.errors.InvalidDatetimeFormat):
            connection.execute(with_threshold("%s" if parameters else "'never'"), parameters)
        connection.execute(sweep())
    assert len(data_files(table)) == 1
