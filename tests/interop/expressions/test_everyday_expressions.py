"""Expressions that are easy to get wrong. PostgreSQL gives the right answer, and an error will not do."""

from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from expressions.constants import bind
from expressions.dataset import PLAIN
from expressions.findings import describe
from expressions.trees import Statement
from expressions.verdicts import Verdict

LOS_ANGELES, MADRID, LORD_HOWE = "America/Los_Angeles", "Europe/Madrid", "Australia/Lord_Howe"
FIRST_OF_MARCH = date(2025, 3, 1)


@pytest.fixture
def agree(judge):
    def agree(sql, *parameters, zone="UTC", layouts=()):
        outcome = judge.statement(Statement(sql, parameters, zone), PLAIN, *layouts)
        assert outcome.theirs.rows, f"the case shows nothing: {describe(outcome)}"
        assert outcome.verdict == Verdict.EQUAL, describe(outcome)

    return agree


@pytest.mark.parametrize(
    "condition",
    [
        "p = 129.99",
        "p = 1234567.15",
        "p <> 129.99",
        "p IN (19.99, 129.99, 1234567.15)",
        "p BETWEEN 129.99 AND 1234567.15",
        "p * 3 = 389.97",
        "p + 0.2 = 0.3",
        "p = 9999999999.99",
        "wide = 12345678901.0000000001",
        "wide = 9999999999999999999999999999.9999999999",
        "whole = 99999999999999999999",
        "l = 9007199254740993.0",
        "l > 9223372036854775806.5",
    ],
)
def test_a_literal_with_a_fraction_is_exact(agree, condition):
    agree(f"SELECT id FROM edgy WHERE {condition}", layouts=["identity_p", "bucket_p", "truncate_p"])


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize("declared", [True, False], ids=["declared", "inferred"])
def test_a_bound_decimal_is_exact(agree, binary, declared):
    price = bind("numeric", Decimal("1234567.15"), binary=binary, declared=declared)
    agree("SELECT id FROM edgy WHERE p = $1", price, layouts=["bucket_p"])


@pytest.mark.parametrize(
    "value", ["0.1 + 0.2", "p * 1.21", "p - 0.01", "i * 0.1", "round(p * 0.075, 2)", "COALESCE(p, 0.1)"]
)
def test_arithmetic_with_decimal_literals_is_exact(agree, value):
    agree(f"SELECT id, {value} AS v FROM ordinary")


@pytest.mark.parametrize("zone", [LOS_ANGELES, "Asia/Kolkata"])
@pytest.mark.parametrize(
    "value",
    [
        "extract(epoch FROM to_timestamp(1700000000))",
        "to_timestamp(1700000000)",
        "to_timestamp(-1.5)",
        "to_timestamp(i)",
        "to_timestamp(extract(epoch FROM tz))",
        "extract(epoch FROM tz)",
        "extract(epoch FROM ts)",
    ],
)
def test_seconds_since_1970_do_not_depend_on_the_zone(agree, zone, value):
    agree(f"SELECT id, {value} AS v FROM ordinary", zone=zone)


@pytest.mark.parametrize("zone", [MADRID, LOS_ANGELES])
@pytest.mark.parametrize(
    "condition",
    [
        "tz >= DATE '2025-03-01'",
        "tz < DATE '2025-03-01'",
        "tz BETWEEN DATE '2025-02-28' AND DATE '2025-03-01'",
        "tz >= TIMESTAMP '2025-03-01 00:00:00'",
        "tz >= '2025-03-01'",
        "tz::date = DATE '2025-02-28'",
        "date_trunc('day', tz) = DATE '2025-02-28'",
        "d >= TIMESTAMPTZ '2025-03-01 00:00:00+00'",
        "ts >= TIMESTAMPTZ '2025-03-01 00:00:00+00'",
    ],
)
def test_a_day_starts_at_midnight_in_the_connections_zone(agree, zone, condition):
    agree(f"SELECT id FROM ordinary WHERE {condition}", zone=zone, layouts=["day_tz", "month_tz"])


@pytest.mark.parametrize("binary", [False, True], ids=["text", "binary"])
@pytest.mark.parametrize(("type", "value"), [("date", FIRST_OF_MARCH), ("timestamp", datetime(2025, 3, 1))])
def test_a_bound_date_or_local_time_is_in_the_connections_zone(agree, type, value, binary):
    midnight = bind(type, value, binary=binary)
    agree("SELECT id FROM ordinary WHERE tz >= $1", midnight, zone=MADRID, layouts=["day_tz"])


# At any hour, one of the last two has another date than UTC.
@pytest.mark.parametrize("zone", [MADRID, "Pacific/Kiritimati", "Pacific/Pago_Pago"])
def test_the_current_date_is_that_of_the_connections_zone(agree, zone):
    agree(
        f"""SELECT current_date = (now() AT TIME ZONE '{zone}')::date AS a,
        current_date = date_trunc('day', now()) AS b,
        current_date::timestamptz = date_trunc('day', now()) AS c""",
        zone=zone,
    )


@pytest.mark.parametrize("zone", [MADRID, LOS_ANGELES, LORD_HOWE])
@pytest.mark.parametrize(
    "value",
    [
        "tz::timestamp",
        "tz::date",
        "tz::time",
        "tz::text",
        "d::timestamptz",
        "ts::timestamptz",
        "tz + interval '1 day'",
        "tz - interval '24 hours'",
        "date_trunc('hour', tz)",
        "extract(hour FROM tz)",
    ],
)
def test_times_convert_in_the_connections_zone_across_clock_changes(agree, zone, value):
    agree(f"SELECT id, {value} AS v FROM ordinary", zone=zone)


@pytest.mark.parametrize("zone", ["UTC", MADRID])
@pytest.mark.parametrize(
    "value",
    [
        "timestamptz '2025-03-01 00:00+00' AT TIME ZONE 'America/New_York'",
        "tz AT TIME ZONE 'America/New_York'",
        "tz AT TIME ZONE 'UTC'",
        "ts AT TIME ZONE 'America/Los_Angeles'",
        "ts AT TIME ZONE 'UTC' AT TIME ZONE 'Asia/Kolkata'",
        "(tz AT TIME ZONE 'Asia/Tokyo')::date",
        "tz AT TIME ZONE '+02'",
    ],
)
def test_at_time_zone_turns_an_instant_into_a_local_time_and_back(agree, zone, value):
    agree(f"SELECT id, {value} AS v FROM ordinary", zone=zone)


@pytest.mark.parametrize(
    "value",
    [
        "2000000000::int * 2::int",
        "2147483647 + 1",
        "9223372036854775807 + 1",
        "32767::smallint + 1::smallint",
        "i + 1",
        "i - 1",
        "i * i",
        "-i",
        "abs(i)",
        "i / -1",
        "l + 1",
        "l * 2",
        "-l",
        "l::int",
        "g * 10",
        "p::numeric(5,2)",
    ],
)
def test_a_number_that_does_not_fit_its_type_is_an_error(judge, value):
    outcome = judge.statement(Statement(f"SELECT id, {value} AS v FROM edgy"), PLAIN)
    assert (outcome.theirs.sqlstate, outcome.ours.sqlstate) == ("22003", "22003"), describe(outcome)


@pytest.mark.parametrize(
    "query",
    [
        "SELECT sum(l) FROM edgy WHERE l > 0",
        "SELECT sum(l) FROM edgy WHERE l < 0",
        "SELECT sum(DISTINCT l) FROM edgy WHERE l > 0",
        "SELECT l > 0 AS k, sum(l) FROM edgy GROUP BY 1",
        "SELECT id, sum(l) OVER (ORDER BY id) FROM edgy WHERE l > 0",
        "SELECT avg(l) FROM edgy WHERE l > 9223372036854775806",
        "SELECT sum(i) FROM edgy WHERE i > 0",
        "SELECT sum(whole) FROM edgy WHERE whole > 0",
    ],
)
def test_a_sum_is_exact_past_the_range_of_its_column(agree, query):
    agree(query)


@pytest.mark.parametrize(
    "value",
    [
        "19.99::decimal(12,2)::int",
        "p::int",
        "p::bigint",
        "(-2.5)::int",
        "g::int",
        "f::bigint",
        "p::numeric(10,1)",
        "round(g)",
        "round(p)",
    ],
)
def test_decimals_round_half_away_from_zero_and_floats_half_to_even(agree, value):
    agree(f"SELECT id, {value} AS v FROM ordinary")


@pytest.mark.parametrize(
    "value", ["2 ^ 3", "n ^ 2", "2 * 3 ^ 2", "-2 ^ 2", "2 ^ 3 ^ 2", "2 ^ -1", "power(2, n)"]
)
def test_the_caret_raises_to_a_power(agree, value):
    agree(f"SELECT id, {value} AS v FROM ordinary")


@pytest.mark.parametrize(
    "value", ["1234567.15::float", "CAST(p AS float)", "l::float", "p::float(53)", "p::float(24)"]
)
def test_float_is_double_precision_unless_it_asks_for_fewer_bits(agree, value):
    agree(f"SELECT id, {value} AS v FROM ordinary")


@pytest.mark.parametrize(
    "condition",
    [
        "u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "u <> 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "u >= 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'",
        "u = 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11'::uuid",
        "u IN ('F46F6A1C-3B1E-4C58-9D2A-7E5F0C8B1A22', '046F6A1C-3b1e-4c58-9d2a-7e5f0c8b1a22')",
        "u = 'a0eebc999c0b4ef8bb6d6bb9bd380a11'",
        "u = '{a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11}'",
    ],
)
def test_a_uuid_matches_in_every_spelling(agree, condition):
    agree(f"SELECT id FROM edgy WHERE {condition}", layouts=["bucket_u"])


@pytest.mark.parametrize(
    "parameter",
    [
        bind("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11"),
        bind("uuid", "A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11", declared=False),
        bind("uuid", UUID("a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"), binary=True, declared=False),
    ],
    ids=["declared", "inferred", "binary"],
)
def test_a_bound_uuid_matches(agree, parameter):
    agree("SELECT id FROM edgy WHERE u = $1", parameter, layouts=["bucket_u"])


def test_text_that_is_no_uuid_is_an_error_beside_one(judge):
    outcome = judge.statement(Statement("SELECT id FROM edgy WHERE u = 'a0ee'"), PLAIN)
    assert (outcome.theirs.sqlstate, outcome.ours.sqlstate) == ("22P02", "22P02"), describe(outcome)


@pytest.mark.parametrize("zone", ["UTC", LOS_ANGELES])
@pytest.mark.parametrize(
    "condition",
    [
        "ts = '9999-12-31 23:59:59'",
        "ts < TIMESTAMP '9999-12-31 23:59:59'",
        "ts > '2025-03-01 00:00'",
        "tz > '2025-03-01 00:00'",
        "ts > '1500-01-01'",
        "tz = '9999-12-31 00:00:00+00'",
        "d > now()",
        "d < now() - interval '1 day'",
        "ts > now()",
        "d > ts",
        "ts >= DATE '9999-12-31'",
        "t = '12:00'",
    ],
)
def test_far_years_and_times_without_seconds_compare(agree, zone, condition):
    agree(f"SELECT id FROM edgy WHERE {condition}", zone=zone, layouts=["day_ts", "month_d"])


def test_a_bound_instant_of_the_year_9999_matches(agree):
    far = bind("timestamptz", datetime(9999, 12, 31, tzinfo=UTC), binary=True)
    agree("SELECT id FROM edgy WHERE tz = $1", far, zone=MADRID, layouts=["day_tz"])
