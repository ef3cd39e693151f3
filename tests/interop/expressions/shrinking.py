"""Reduces a query that fails to its smallest part that fails in the same way."""

from collections.abc import Iterator
from dataclasses import replace

from expressions.trees import BOOL, UNKNOWN, Query
from expressions.verdicts import Judge, Outcome


def shrink(judge: Judge, outcome: Outcome) -> Outcome:
    assert outcome.query
    for smaller in _parts(replace(outcome.query, layout=outcome.layout)):
        found = judge.query(smaller)
        if (found.verdict, found.ours.sqlstate) == (outcome.verdict, outcome.ours.sqlstate):
            return shrink(judge, found)
    return outcome


def _parts(query: Query) -> Iterator[Query]:
    empty = Query(query.table, query.layout, query.zone)
    if query.value and query.where and query.where.columns:
        yield replace(empty, where=query.where)
        yield replace(query, where=None)
    if query.group:
        yield replace(empty, value=query.group)
        yield replace(query, group=None)
    for operand in query.parts[-1].operands if not query.value else query.value.operands:
        if operand.column or operand.type == UNKNOWN:
            continue
        if not query.value and operand.type == BOOL:
            yield replace(empty, where=operand)
        yield replace(empty, value=operand, where=query.where if query.value and operand.columns else None)
