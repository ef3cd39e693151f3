"""Judges Icewright's answer by PostgreSQL's."""

import math
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal
from enum import Enum
from typing import Any

import psycopg
from psycopg import pq
from psycopg.adapt import Transformer

from expressions.dataset import PLAIN
from expressions.engines import LOST, Answer, Engines
from expressions.trees import UNKNOWN, Node, Query, Statement

Row = tuple[bytes | None, ...]
Value = tuple[object, Any]
FLOAT4 = psycopg.postgres.types["float4"].oid


class Verdict(Enum):
    EQUAL = "the same values, or both fail"
    ERROR = "PostgreSQL answers, and Icewright gives a proper error"
    WRONG = "another value or kind of value, an internal error, or a value where there is none"
    INVALID = "PostgreSQL does not accept the statement, which is the test's own fault"


@dataclass(frozen=True)
class Outcome:
    verdict: Verdict
    statement: Statement
    layout: str
    theirs: Answer
    ours: Answer
    only_theirs: tuple[Row, ...] = ()
    only_ours: tuple[Row, ...] = ()
    query: Query | None = None


class Judge:
    def __init__(self, engines: Engines) -> None:
        self._engines = engines
        self._loaders = Transformer(engines.postgres.connection("UTC"))

    def statement(self, statement: Statement, *layouts: str) -> Outcome:
        """The outcome on the first layout where it is not EQUAL, or else on the last."""
        theirs = self._engines.theirs(statement)
        for layout in layouts:
            outcome = self._compare(statement, layout, theirs, self._engines.ours(statement, layout))
            if outcome.verdict != Verdict.EQUAL:
                break
        return outcome

    def query(self, query: Query) -> Outcome:
        """If only one engine fails, and on a part that it was free to skip, judges that part alone."""
        layouts = dict.fromkeys([PLAIN, query.layout] if query.reads_table else [PLAIN])
        outcome = replace(self.statement(query.statement(), *layouts), query=query)
        theirs, ours = outcome.theirs, outcome.ours
        one_fails = bool(theirs.sqlstate) != bool(ours.sqlstate)
        if one_fails and (theirs.is_data_exception or ours.is_data_exception):
            for node in _skippable(query):
                part = Query(query.table, query.layout, query.zone, value=node)
                if part != query and self._engines.theirs(part.statement()).is_data_exception:
                    return self.query(part)
        return outcome

    def _compare(self, statement: Statement, layout: str, theirs: Answer, ours: Answer) -> Outcome:
        outcome = Outcome(Verdict.EQUAL, statement, layout, theirs, ours)
        if theirs.sqlstate and not theirs.is_data_exception:
            return replace(outcome, verdict=Verdict.INVALID)
        if ours.sqlstate in ("XX000", LOST) or (theirs.sqlstate and not ours.sqlstate):
            return replace(outcome, verdict=Verdict.WRONG)
        if ours.sqlstate:
            return outcome if theirs.sqlstate else replace(outcome, verdict=Verdict.ERROR)
        if theirs.types == ours.types and Counter(theirs.rows) == Counter(ours.rows):
            return outcome

        tolerance = (1e-5 if theirs.types[-1] == FLOAT4 else 1e-12) if statement.rounded else 0
        unmatched = [(self._values(ours, row), row) for row in ours.rows]
        missing = []
        for row in theirs.rows:
            values = self._values(theirs, row)
            match = next((pair for pair in unmatched if _same(values, pair[0], tolerance)), None)
            if match:
                unmatched.remove(match)
            else:
                missing.append(row)
        if not missing and not unmatched:
            return outcome
        extra = tuple(row for _, row in unmatched)
        return replace(outcome, verdict=Verdict.WRONG, only_theirs=tuple(missing), only_ours=extra)

    def _values(self, answer: Answer, row: Row) -> list[Value]:
        return [self._value(oid, text) for oid, text in zip(answer.types, row, strict=True)]

    def _value(self, oid: int, text: bytes | None) -> Value:
        """The kind and the Python value. Integers and decimals are one kind, and floats another."""
        if text is None:
            return None, None
        try:
            value = self._loaders.get_loader(oid, pq.Format.TEXT).load(text)
        except psycopg.DataError:
            # Python has no year 10000, and no time 24:00.
            return oid, text
        if type(value) is int:
            value = Decimal(value)
        if isinstance(value, float | Decimal) and value != value:
            return type(value), "NaN"
        return (type(value), value.tzinfo is None) if isinstance(value, datetime) else type(value), value


def _same(theirs: list[Value], ours: list[Value], tolerance: float) -> bool:
    """The tolerance is for the last column."""
    if theirs == ours:
        return True
    if not tolerance or theirs[:-1] != ours[:-1]:
        return False
    (kind, a), (our_kind, b) = theirs[-1], ours[-1]
    numbers = isinstance(a, float | Decimal) and isinstance(b, float | Decimal)
    return kind == our_kind and numbers and math.isclose(a, b, rel_tol=tolerance)


def _skippable(query: Query) -> Iterator[Node]:
    """The operands of AND, OR, IN and BETWEEN; and constants, which may fail although no row needs them."""
    for root in query.parts:
        for node in root.walk():
            for operand in node.operands:
                if operand.type != UNKNOWN and (node.unordered or not operand.columns):
                    yield operand
