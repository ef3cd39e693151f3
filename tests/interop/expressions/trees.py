"""Typed expressions and the queries around them, and their text."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import IntEnum

BOOL, SMALLINT, INT, BIGINT = "boolean", "smallint", "int", "bigint"
REAL, DOUBLE, NUMERIC = "real", "double precision", "numeric"
DATE, TIME, TIMESTAMP, TIMESTAMPTZ, INTERVAL = "date", "time", "timestamp", "timestamptz", "interval"
TEXT, UUID, BYTEA = "text", "uuid", "bytea"
UNKNOWN = "unknown"
"""Of a quoted literal, a NULL or a parameter that takes its type from its neighbours."""

INTEGERS = (SMALLINT, INT, BIGINT)
FLOATS = (REAL, DOUBLE)
NUMBERS = (*INTEGERS, *FLOATS, NUMERIC)
MOMENTS = (DATE, TIMESTAMP, TIMESTAMPTZ)


class Binds(IntEnum):
    """PostgreSQL's precedence. The text has only the parentheses that it needs, as people write it."""

    OR = 1
    AND = 2
    NOT = 3
    IS = 4
    COMPARISON = 5
    IN = 6
    OTHER = 7
    SUM = 8
    PRODUCT = 9
    POWER = 10
    ZONE = 11
    SIGN = 12
    CAST = 13
    ATOM = 14


@dataclass(frozen=True)
class Parameter:
    """As it is on the wire. The `oid` 0 leaves the type to the server."""

    oid: int
    data: bytes | None
    binary: bool
    shown: str


@dataclass(frozen=True)
class Node:
    """`text` has a `{}` for each operand."""

    type: str
    text: str
    operands: tuple["Node", ...] = ()
    binds: Binds = Binds.ATOM
    column: bool = False
    parameter: Parameter | None = None
    unordered: bool = False
    """An engine may evaluate the operands in any order, and stop when it knows the result."""
    rounded: bool = False
    """The last digits depend on the order of the rows, or on the library of mathematics."""
    aggregate: bool = False

    def walk(self) -> Iterator["Node"]:
        yield self
        for operand in self.operands:
            yield from operand.walk()

    @property
    def columns(self) -> list[str]:
        return [*dict.fromkeys(node.text for node in self.walk() if node.column)]

    def sql(self, parameters: list[Parameter]) -> str:
        """Appends the parameters that the text refers to."""
        if self.parameter:
            parameters.append(self.parameter)
            return f"${len(parameters)}"
        if not self.operands:
            return self.text
        return self.text.format(*(operand.sql(parameters) for operand in self.operands))


def call(type: str, name: str, *arguments: Node) -> Node:
    return Node(type, f"{name}({', '.join(['{}'] * len(arguments))})", arguments)


def operator(type: str, text: str, binds: Binds, *operands: Node) -> Node:
    """Puts in parentheses the operands that would otherwise come apart."""
    chains = binds in (Binds.OR, Binds.AND, Binds.OTHER, Binds.SUM, Binds.PRODUCT, Binds.CAST)
    slots = [
        "{}" if operand.binds > binds or (chains and at == 0 and operand.binds == binds) else "({})"
        for at, operand in enumerate(operands)
    ]
    unordered = binds in (Binds.OR, Binds.AND, Binds.IN)
    return Node(type, text.format(*slots), operands, binds, unordered=unordered)


@dataclass(frozen=True)
class Statement:
    sql: str
    parameters: tuple[Parameter, ...] = ()
    zone: str = "UTC"
    rounded: bool = False


@dataclass(frozen=True)
class Query:
    """The ids of the rows that match `where`; or `value`, for each row or, if an aggregate, each `group`."""

    table: str
    layout: str
    zone: str
    value: Node | None = None
    where: Node | None = None
    group: Node | None = None

    @property
    def parts(self) -> list[Node]:
        return [node for node in (self.group, self.value, self.where) if node]

    @property
    def reads_table(self) -> bool:
        return not self.value or bool(self.where or self.value.aggregate or self.value.columns)

    @property
    def lists_rows(self) -> bool:
        return self.reads_table and not (self.value and self.value.aggregate)

    def statement(self) -> Statement:
        parameters: list[Parameter] = []
        selected = ["id"] if self.lists_rows else []
        selected += [f"{node.sql(parameters)} AS {as_}" for node, as_ in self._outputs() if node]
        sql = f"SELECT {', '.join(selected)}"
        if self.reads_table:
            sql += f" FROM {self.table}"
        if self.where:
            sql += f" WHERE {self.where.sql(parameters)}"
        if self.group:
            sql += f" GROUP BY {self.group.text if self.group.column else 1}"
        return Statement(sql, tuple(parameters), self.zone, bool(self.value and self.value.rounded))

    def _outputs(self) -> list[tuple[Node | None, str]]:
        return [(self.group, "k"), (self.value, "v")]
