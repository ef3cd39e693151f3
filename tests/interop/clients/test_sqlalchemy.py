"""SQLAlchemy's reflection, on which Apache Superset and pandas stand."""

from datetime import UTC, datetime
from decimal import Decimal

import pytest
from sqlalchemy import MetaData, Table, func, inspect, select, text
from sqlalchemy.exc import NoSuchTableError

from clients.drivers import sqlalchemy_engine
from clients.twins import AWKWARD_COLUMN, AWKWARD_TABLE, ORDER_COUNT


@pytest.fixture(scope="module")
def engine(icewright):
    with sqlalchemy_engine(icewright.port) as engine:
        yield engine


def test_the_inspector_sees_what_it_sees_in_postgresql(engine, twin):
    of_schema = ["view_names", "materialized_view_names", "foreign_table_names", "table_names"]
    of_table = ["columns", "pk_constraint", "foreign_keys", "indexes", "table_comment"]
    of_table += ["unique_constraints", "check_constraints"]

    def inspection(engine):
        inspector = inspect(engine)
        return {
            "schemas": set(inspector.get_schema_names()) - {"public", "system"},
            "has": [inspector.has_table(name, "sales") for name in ("orders", "missing")],
            **{fact: sorted(getattr(inspector, f"get_{fact}")("sales")) for fact in of_schema},
            **{fact: repr(getattr(inspector, f"get_{fact}")("orders", "sales")) for fact in of_table},
        }

    with sqlalchemy_engine(twin.port) as of_postgresql:
        assert inspection(engine) == inspection(of_postgresql)


def test_a_reflected_schema_answers_a_charts_query(engine):
    metadata = MetaData(schema="sales")
    metadata.reflect(engine)
    assert metadata.tables[f"sales.{AWKWARD_TABLE}"].columns.keys() == [AWKWARD_COLUMN]

    orders = metadata.tables["sales.orders"].columns
    month, total = (
        func.date_trunc("month", orders.placed_at).label("month"),
        func.sum(orders.amount).label("total"),
    )
    query = (
        select(month, orders.customer, total)
        .where(orders.placed_at >= datetime(2025, 3, 7, tzinfo=UTC), orders.customer.like("cust%"))
        .group_by("month", orders.customer)
        .order_by(total.desc())
        .limit(5)
    )
    march = datetime(2025, 3, 1, tzinfo=UTC)
    with engine.connect() as connection:
        result = connection.execute(query).all()
    assert result == [(march, "customer 1", Decimal("17.00")), (march, "customer 0", Decimal("15.00"))]


def test_a_result_is_streamed_through_a_cursor(engine):
    orders = Table("orders", MetaData(), schema="sales", autoload_with=engine)
    with engine.connect().execution_options(yield_per=3) as connection:
        assert connection.scalars(select(orders.c.id).order_by("id")).all() == [*range(ORDER_COUNT)]


def test_a_missing_table_is_reported_as_such(engine):
    with pytest.raises(NoSuchTableError):
        Table("missing", MetaData(), schema="sales", autoload_with=engine)


@pytest.mark.parametrize(
    "start",
    [
        "TO_TIMESTAMP('2025-03-02 13:00:00.000000', 'YYYY-MM-DD HH24:MI:SS.US')",
        "TO_DATE('2025-03-02', 'YYYY-MM-DD')",
    ],
    ids=["timestamp", "date"],
)
def test_supersets_time_range_and_grain_select_what_they_do_in_postgresql(engine, twin, start):
    week = "DATE_TRUNC('WEEK', placed_at)"
    chart = text(
        f"SELECT {week} AS placed_at, SUM(amount) AS total FROM sales.orders"
        f" WHERE placed_at >= {start} GROUP BY {week} ORDER BY total DESC LIMIT 10"
    )

    def draw(engine):
        with engine.connect() as connection:
            return connection.execute(chart).all()

    with sqlalchemy_engine(twin.port) as of_postgresql:
        assert draw(engine) == draw(of_postgresql) != []
