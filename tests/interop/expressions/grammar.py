"""Makes everyday queries at random, all of which PostgreSQL's type check accepts."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from random import Random
from typing import Any, TypeVar

from expressions.constants import INTERVALS, bare, bound, quoted, text_of
from expressions.dataset import COLUMNS, EDGY, LAYOUTS, ORDINARY, ORDINARY_ROWS, SIZES
from expressions.trees import (
    BIGINT,
    BOOL,
    BYTEA,
    DATE,
    DOUBLE,
    FLOATS,
    INT,
    INTEGERS,
    INTERVAL,
    MOMENTS,
    NUMBERS,
    NUMERIC,
    REAL,
    SMALLINT,
    TEXT,
    TIME,
    TIMESTAMP,
    TIMESTAMPTZ,
    UNKNOWN,
    UUID,
    Binds,
    Node,
    Query,
    call,
    operator,
)

T = TypeVar("T")
Rule = Callable[[], Node]

ZONES = ["UTC", "America/Los_Angeles", "Europe/Madrid", "Asia/Kolkata", "Australia/Lord_Howe"]
OTHER_ZONES = [*ZONES, "America/New_York", "Asia/Tokyo"]

# How often each type is the subject of a query.
WEIGHTS = {INT: 10, BIGINT: 7, NUMERIC: 14, DOUBLE: 7, REAL: 3, TEXT: 14, BOOL: 3, UUID: 2, BYTEA: 1.5}
WEIGHTS |= {DATE: 9, TIMESTAMP: 9, TIMESTAMPTZ: 11, TIME: 2, INTERVAL: 1.5, SMALLINT: 0.5}

COLUMNS_OF = {type: [name for name, column in COLUMNS.items() if column.type == type] for type in WEIGHTS}
COLUMNS_OF[NUMERIC] += ["p", "p"]
COLUMNS_OF[TEXT] += ["s", "s", "region"]

ROUND_VALUES: dict[str, Sequence[Any]] = {
    SMALLINT: [0, 1, 2, -3, 10, 100],
    INT: [0, 1, 2, 3, -1, 10, 60, 100, 1000],
    BIGINT: [1, 2, 10, 1000000],
    NUMERIC: [*map(Decimal, "0.5 1.5 2.0 0.01 1.21 100.0 -0.25 129.995".split())],
    REAL: [0.5, 2.0],
    DOUBLE: [0.5, 2.0, 1.1, 100.0],
    INTERVAL: INTERVALS,
}

# The operand types that give each type of number, in either order.
ARITHMETIC = {
    SMALLINT: [(SMALLINT, SMALLINT)],
    INT: [(INT, INT)] * 9 + [(INT, SMALLINT)],
    BIGINT: [(BIGINT, INT), (BIGINT, INT), (BIGINT, BIGINT)],
    NUMERIC: [(NUMERIC, NUMERIC), (NUMERIC, NUMERIC), (NUMERIC, INT), (NUMERIC, INT), (NUMERIC, BIGINT)],
    REAL: [(REAL, REAL)],
    DOUBLE: [(DOUBLE, DOUBLE), (DOUBLE, INT), (DOUBLE, NUMERIC), (DOUBLE, BIGINT), (DOUBLE, REAL)]
    + [(REAL, INT), (REAL, NUMERIC)],
}
# What may stand beside each type in CASE or COALESCE without changing the result's.
NARROWER = {
    BIGINT: [INT],
    NUMERIC: [INT, BIGINT],
    REAL: [INT, NUMERIC],
    DOUBLE: [INT, NUMERIC, REAL],
    TIMESTAMP: [DATE],
    TIMESTAMPTZ: [DATE, TIMESTAMP],
}
# Besides these, every type is cast to text and from it.
CAST_FROM: dict[str, Sequence[str]] = {type: NUMBERS for type in NUMBERS} | {
    INT: (*NUMBERS, BOOL),
    BOOL: [INT],
    DATE: [TIMESTAMP, TIMESTAMPTZ],
    TIME: [TIMESTAMP, TIMESTAMPTZ, INTERVAL],
    TIMESTAMP: MOMENTS,
    TIMESTAMPTZ: MOMENTS,
    INTERVAL: [TIME],
    TEXT: [*WEIGHTS],
}
SPELLINGS = {
    SMALLINT: ["smallint", "int2"],
    INT: ["int", "integer", "int4"],
    BIGINT: ["bigint", "bigint", "int8"],
    REAL: ["real", "float4"],
    DOUBLE: ["double precision", "float8", "float"],
    NUMERIC: ["numeric", "numeric", "decimal(12,2)", "numeric(10,1)", "numeric(18,4)", "numeric(38,10)"],
    TEXT: ["text"] * 6 + ["varchar", "varchar", "varchar(5)"],
    BOOL: ["boolean", "bool"],
    TIMESTAMP: ["timestamp"] * 8 + ["timestamp without time zone", "timestamp(0)"],
    TIMESTAMPTZ: ["timestamptz"] * 4 + ["timestamp with time zone"],
}

DATE_FIELDS = "year year month month day day dow isodow doy week quarter epoch epoch isoyear".split()
TIME_FIELDS = "hour hour minute second epoch milliseconds".split()
FIELDS = {DATE: DATE_FIELDS, TIME: TIME_FIELDS, INTERVAL: ["epoch", "epoch", "day", "hour", "minute"]}
UNITS = "year quarter month month week day day day hour hour minute second".split()
COMPARISONS = ["=", "=", "=", "<>", "!=", "<", "<=", ">", ">="]


def generate(seed: int, number: int) -> Query:
    return Grammar(Random(f"{seed}/{number}")).query()


class Grammar:
    """A method that takes a type returns an expression of exactly that type, unless it says otherwise."""

    def __init__(self, random: Random) -> None:
        self.random = random
        self.table = EDGY if self.chance(0.4) else ORDINARY
        self.binding = self.chance(0.25)

    def query(self) -> Query:
        query = Query(self.table, "", self.pick(ZONES))
        depth = self.weighted({1: 5, 2: 4, 3: 1.5})
        match self.weighted({"filter": 42, "value": 39, "rounded": 3, "aggregate": 16}):
            case "filter":
                query = replace(query, where=self.condition(depth - 1))
            case "value":
                query = replace(query, value=self.compound(self.type(), depth), where=self.some_rows())
            case "rounded":
                query = replace(query, value=self.transcendental(), where=self.some_rows())
            case _:
                value = self.aggregate(depth - 1)
                where = self.condition(0) if self.chance(0.3) else None
                group = self.group() if self.chance(0.5) else None
                # Whether a sum of extreme floats overflows depends on the order of the rows.
                table = ORDINARY if value.rounded else self.table
                query = replace(query, table=table, value=value, where=where, group=group)
        return replace(query, layout=self.layout(query))

    def layout(self, query: Query) -> str:
        """One that is partitioned by a column of the filter, or else of the query, if there is one."""
        for node in reversed(query.parts):
            columns = node.columns
            if fitting := [name for name, (column, _) in LAYOUTS.items() if column in columns]:
                return self.pick(fitting)
        return self.pick([*LAYOUTS])

    def some_rows(self) -> Node | None:
        """A few rows, so that one value that overflows does not hide what becomes of all the others."""
        if self.table == ORDINARY or self.chance(0.4):
            return None
        ids = sorted(self.random.sample(range(ORDINARY_ROWS, SIZES[EDGY]), 3))
        return Node(BOOL, f"id IN ({', '.join(map(str, ids))})")

    # Choices

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def pick(self, options: Sequence[T]) -> T:
        return self.random.choice(options)

    def weighted(self, options: dict[T, float]) -> T:
        return self.random.choices([*options], [*options.values()])[0]

    def type(self, among: Sequence[str] = (*WEIGHTS,)) -> str:
        return self.weighted({type: WEIGHTS[type] for type in among})

    # Columns and constants

    def column(self, name: str) -> Node:
        return Node(COLUMNS[name].type, name, column=True)

    def value(self, type: str, like: Node | None = None) -> Any:
        """Mostly a value of the rows; of a column of `like`, if it has one of this type."""
        names = [name for name in like.columns if COLUMNS[name].type == type] if like else []
        if type in ROUND_VALUES and (not COLUMNS_OF[type] or self.chance(0.15 if names else 0.6)):
            return self.pick(ROUND_VALUES[type])
        column = COLUMNS[self.pick(names or COLUMNS_OF[type])]
        extreme = self.table == EDGY and column.extreme and self.chance(0.25)
        return self.pick(column.extreme if extreme else column.ordinary)

    def spelled(self, type: str, value: Any) -> str:
        """One of the texts that people write for the value."""
        text = text_of(value)
        if isinstance(value, datetime):
            local = value.replace(tzinfo=None).isoformat(" ")
            forms = {text: 3, local: 3, local[:16]: 1, local[:10]: 2.0, local.replace(" ", "T"): 0.5}
            if type == TIMESTAMPTZ:
                forms |= {f"{local}+00": 1, f"{local.replace(' ', 'T')}Z": 1, f"{local}-05:00": 0.5}
            return self.weighted(forms)
        if type == UUID:
            return self.weighted({text.upper(): 2, text.replace("-", ""): 0.5, text: 5})
        if type == BOOL:
            return self.pick(["t", "true", "TRUE", "yes", "1"] if value else ["f", "false", "off", "0"])
        return text

    def constant(self, type: str, like: Node | None = None) -> Node:
        value = self.value(type, like)
        if self.binding and self.chance(0.7):
            value = None if self.chance(0.03) else value
            if self.chance(0.85):
                return bound(type, value, binary=self.chance(0.5))
            parameter = bound(type, value, binary=self.chance(0.3), declared=False)
            return operator(type, f"{{}}::{type}", Binds.CAST, parameter)
        if self.chance(0.02):
            return Node(type, f"CAST(NULL AS {type})")
        if type in (BOOL, *NUMBERS) and math.isfinite(value):
            number = bare(value)
            return number if number.type == type else self.cast_of(number, type, type)
        literal = quoted(self.spelled(type, value))
        if type in (*MOMENTS, TIME, INTERVAL) and self.chance(0.7):
            return Node(type, f"{type.upper()} {literal.text}")
        return self.cast_of(literal, type, type)

    def beside(self, other: Node) -> Node:
        """A constant that takes the type of `other`, or has it, or has one that PostgreSQL widens to it."""
        type, value = other.type, self.value(other.type, other)
        if self.chance(0.03):
            return Node(UNKNOWN, "NULL")
        if self.binding and self.chance(0.35):
            if other.column and self.chance(0.3):
                return bound(type, value, binary=True, declared=False)
            return bound(type, self.spelled(type, value), declared=False)
        if not self.binding and type in NUMBERS and math.isfinite(value) and self.chance(0.85):
            return self.constant(type) if type == SMALLINT else bare(value)
        if not self.binding and self.chance(0.95 if type == TEXT else 0.2 if type == BOOL else 0.55):
            return quoted(self.spelled(type, value))
        return self.constant(type, other)

    def small(self, *values: int) -> Node:
        value = self.pick(values)
        return (
            bound(INT, value, binary=self.chance(0.5)) if self.binding and self.chance(0.3) else bare(value)
        )

    def word(self, options: Sequence[str]) -> Node:
        """An argument that can only be text."""
        text = self.pick(options)
        return bound(TEXT, text) if self.binding and self.chance(0.2) else quoted(text)

    # Expressions of any type

    def expression(self, type: str, depth: int) -> Node:
        if depth > 0 and self.chance(0.8):
            return self.compound(type, depth)
        if COLUMNS_OF[type] and self.chance(0.92):
            return self.column(self.pick(COLUMNS_OF[type]))
        return self.constant(type)

    def operand(self, type: str, depth: int) -> Node:
        """The second operand, which is more often a constant than the first."""
        return self.constant(type) if self.chance(0.55) else self.expression(type, depth - 1)

    def compound(self, type: str, depth: int) -> Node:
        below = depth - 1
        rules: dict[Rule, float] = {
            lambda: self.cast(type, below): 5,
            lambda: self.conditional(type, below): 3,
        }
        if type in NUMBERS:
            rules |= self.number_rules(type, below)
        elif type == TEXT:
            rules |= self.text_rules(below)
        elif type == BOOL:
            rules[lambda: self.condition(below)] = 20
        elif type == BYTEA:
            rules[lambda: self.infix(BYTEA, BYTEA, "||", BYTEA, below)] = 2
        elif type != UUID:
            rules |= self.time_rules(type, below)
        return self.weighted(rules)()

    def cast(self, type: str, depth: int) -> Node:
        if type != TEXT and (type not in CAST_FROM or self.chance(0.2)):
            source = self.text_holding(type, depth)
        else:
            source = self.expression(self.type(CAST_FROM[type]), depth)
        return self.cast_of(source, type, self.pick(SPELLINGS.get(type, [type])))

    def cast_of(self, source: Node, type: str, spelling: str) -> Node:
        if self.chance(0.35):
            return Node(type, f"CAST({{}} AS {spelling})", (source,))
        return operator(type, f"{{}}::{spelling}", Binds.CAST, source)

    def text_holding(self, type: str, depth: int) -> Node:
        if type in NUMBERS and self.chance(0.5):
            return self.column("digits")
        if self.chance(0.05):
            return self.expression(TEXT, 0)
        if self.chance(0.5):
            return self.cast_of(self.expression(type, depth - 1), TEXT, TEXT)
        text = self.spelled(type, self.value(type))
        return bound(TEXT, text) if self.binding else self.cast_of(quoted(text), TEXT, TEXT)

    def conditional(self, type: str, depth: int) -> Node:
        first = self.expression(type, depth)

        def other() -> Node:
            if self.chance(0.55):
                return self.beside(first)
            return self.expression(self.pick([type, type, *NARROWER.get(type, [])]), depth - 1)

        match self.weighted({"CASE": 4, "simple": 1, "COALESCE": 4, "NULLIF": 2, "GREATEST": 1, "LEAST": 1}):
            case "CASE":
                operands = [self.condition(depth - 1), first]
                text = "CASE WHEN {} THEN {}"
                if self.chance(0.25):
                    operands += [self.condition(0), other()]
                    text += " WHEN {} THEN {}"
                if self.chance(0.8):
                    operands.append(other())
                    text += " ELSE {}"
                return Node(type, f"{text} END", tuple(operands))
            case "simple":
                subject = self.expression(self.type(), 0)
                parts = (subject, self.beside(subject), first, other())
                return Node(type, "CASE {} WHEN {} THEN {} ELSE {} END", parts)
            case "NULLIF":
                return call(type, "NULLIF", first, self.beside(first))
            case name:
                return call(type, name, first, *(other() for _ in range(self.pick([1, 1, 1, 2]))))

    def infix(self, type: str, left: str, sign: str, right: str, depth: int) -> Node:
        binds = {"+": Binds.SUM, "-": Binds.SUM, "||": Binds.OTHER}.get(sign, Binds.PRODUCT)
        return operator(
            type, f"{{}} {sign} {{}}", binds, self.expression(left, depth), self.operand(right, depth)
        )

    def applied(self, type: str, names: str, argument: str, depth: int, *more: Node) -> Node:
        return call(type, self.pick(names.split()), self.expression(argument, depth), *more)

    # Numbers

    def number_rules(self, type: str, depth: int) -> dict[Rule, float]:
        rules: dict[Rule, float] = {
            lambda: self.arithmetic(type, depth): 12,
            lambda: operator(type, "-{}", Binds.SIGN, self.expression(type, depth)): 1,
            lambda: self.applied(type, "abs", type, depth): 1,
        }
        if type in (NUMERIC, DOUBLE):
            argument = type if type == NUMERIC else self.weighted({DOUBLE: 6, REAL: 2, INT: 1, BIGINT: 1})
            rules[
                lambda: self.applied(type, "round round trunc floor ceil ceiling sign", argument, depth)
            ] = 3
            rules[lambda: self.field(type, depth)] = 5
        if type == NUMERIC:
            digits = self.small(0, 1, 1, 2, 2, 4, -1)
            rules[lambda: self.applied(type, "round round trunc", NUMERIC, depth, digits)] = 3
        if type in (INT, BIGINT, NUMERIC):
            rules[lambda: self.applied(type, "mod", type, depth, self.small(2, 3, 7, 10, -3))] = 0.7
        if type == INT:
            part = self.word(["a", "p", " ", "é", "pie", ""])
            rules |= {
                lambda: self.infix(INT, DATE, "-", DATE, depth): 2,
                lambda: self.applied(INT, "length length char_length octet_length", TEXT, depth): 2,
                lambda: self.applied(INT, "length octet_length", BYTEA, depth): 0.3,
                lambda: self.applied(INT, "strpos", TEXT, depth, part): 0.5,
                lambda: Node(INT, "position({} IN {})", (part, self.expression(TEXT, 0))): 0.5,
            }
        return rules

    def arithmetic(self, type: str, depth: int) -> Node:
        left, right = self.pick(ARITHMETIC[type])
        if self.chance(0.3):
            left, right = right, left
        sign = self.pick("++--**//" if type in FLOATS else "++--***//%")
        node = self.infix(type, left, sign, right, depth)
        first, second = node.operands
        if sign in "/%" and second.columns and right != SMALLINT and self.chance(0.85):
            second = call(right, "NULLIF", second, bare(0))
        elif left == right and self.chance(0.1):
            second = self.beside(first)
        return operator(type, f"{{}} {sign} {{}}", node.binds, first, second)

    def field(self, type: str, depth: int) -> Node:
        source = self.expression(self.type([*MOMENTS, TIME, INTERVAL]), depth)
        name = self.pick(FIELDS.get(source.type, DATE_FIELDS + TIME_FIELDS))
        if type == NUMERIC:
            return Node(type, f"extract({name} FROM {{}})", (source,))
        return Node(type, f"date_part('{name}', {{}})", (source,))

    def transcendental(self) -> Node:
        """Only ever the whole value, since what is done to it next could magnify its rounding."""
        argument = self.expression(self.type(NUMBERS), self.pick([0, 0, 1]))
        exponent = self.pick([self.small(2, 2, 3, 0), bare(Decimal("0.5")), self.small(2, -1)])
        name = self.weighted({"^": 3, "power": 3, "sqrt": 3, "ln": 0.5})
        exact = argument.type == NUMERIC or (argument.type in INTEGERS and exponent.type == NUMERIC)
        if (name in ("sqrt", "ln") or exponent.type == NUMERIC) and self.chance(0.85):
            argument = call(argument.type, "abs", argument)
        if name == "^":
            node = operator(NUMERIC if exact else DOUBLE, "{} ^ {}", Binds.POWER, argument, exponent)
        elif name == "power":
            node = call(NUMERIC if exact else DOUBLE, name, argument, exponent)
        else:
            node = call(NUMERIC if argument.type == NUMERIC else DOUBLE, name, argument)
        return replace(node, rounded=True)

    # Dates and times

    def time_rules(self, type: str, depth: int) -> dict[Rule, float]:
        sign = self.pick("+-")

        def shifted(source: str) -> Node:
            return self.infix(type, source, sign, INTERVAL, depth)

        def truncated(source: str) -> Node:
            return Node(type, f"date_trunc('{self.pick(UNITS)}', {{}})", (self.expression(source, depth),))

        def in_zone(source: str) -> Node:
            moment = self.expression(source, depth)
            return operator(type, "{} AT TIME ZONE {}", Binds.ZONE, moment, self.word(OTHER_ZONES))

        def days() -> Node:
            return self.column("n") if self.chance(0.4) else self.small(1, 1, 7, 30, 365)

        def difference() -> Node:
            left = self.pick([TIMESTAMP, TIMESTAMPTZ])
            return self.infix(type, left, "-", self.pick([left, left, *MOMENTS]), depth)

        if type == DATE:
            return {
                lambda: operator(
                    DATE, f"{{}} {sign} {{}}", Binds.SUM, self.expression(DATE, depth), days()
                ): 6
            }
        if type == TIME:
            return {lambda: shifted(TIME): 4}
        if type == INTERVAL:
            return {
                difference: 10,
                lambda: self.infix(type, TIME, "-", TIME, depth): 1,
                lambda: shifted(INTERVAL): 1,
                lambda: operator(type, "{} * {}", Binds.PRODUCT, days(), self.constant(INTERVAL)): 5,
            }
        if type == TIMESTAMP:
            return {
                lambda: shifted(TIMESTAMP): 5,
                lambda: shifted(DATE): 3,
                lambda: self.infix(type, DATE, "+", TIME, depth): 1,
                lambda: truncated(TIMESTAMP): 4,
                lambda: in_zone(TIMESTAMPTZ): 4,
            }
        return {
            lambda: shifted(TIMESTAMPTZ): 6,
            lambda: truncated(TIMESTAMPTZ): 5,
            lambda: truncated(DATE): 1.5,
            lambda: in_zone(TIMESTAMP): 3,
            lambda: self.applied(
                type, "to_timestamp", self.pick([BIGINT, BIGINT, INT, DOUBLE, NUMERIC]), 0
            ): 2,
        }

    # Text

    def text_rules(self, depth: int) -> dict[Rule, float]:
        def applied(names: str, *more: Node) -> Node:
            return self.applied(TEXT, names, TEXT, depth, *more)

        def substring() -> Node:
            operands = (self.expression(TEXT, depth), self.small(1, 2, 0), self.small(1, 3, 10))
            return Node(TEXT, "substring({} FROM {} FOR {})", operands)

        def joined() -> Node:
            glue = self.word([" ", "-", ": "])
            start = operator(TEXT, "{} || {}", Binds.OTHER, self.expression(TEXT, depth), glue)
            return operator(TEXT, "{} || {}", Binds.OTHER, start, self.expression(self.printed_type(), 0))

        def anything() -> Node:
            return self.expression(self.printed_type(), 0)

        return {
            lambda: self.infix(TEXT, TEXT, "||", TEXT, depth): 1.5,
            joined: 2,
            lambda: applied("concat", anything()): 1,
            lambda: call(TEXT, "concat_ws", self.word([",", " "]), anything(), anything()): 0.5,
            lambda: applied("lower"): 2,
            lambda: call(TEXT, self.pick(["upper", "upper", "initcap"]), self.column("region")): 1.5,
            lambda: applied("trim trim ltrim rtrim btrim reverse md5"): 2.5,
            lambda: applied("ltrim rtrim btrim", self.word(["a", "0", " e"])): 0.5,
            lambda: applied("substr substring", self.small(1, 2, 3, 0, -1), self.small(1, 2, 4, 0)): 1.5,
            lambda: applied("substr left right", self.small(1, 2, 3, 0, -2)): 2,
            substring: 0.7,
            lambda: applied("replace", self.word(["a", " ", "pp", "é", ""]), self.word(["", "_", "xy"])): 1.2,
            lambda: applied("lpad rpad", self.small(3, 8, 0), self.word(["0", " ", "ab"])): 1,
            lambda: applied("split_part", self.word([" ", ",", "-"]), self.small(1, 2, 3, -1)): 1,
            lambda: applied("repeat", self.small(2, 0)): 0.2,
        }

    def printed_type(self) -> str:
        return TEXT if self.chance(0.5) else self.type()

    # Conditions

    def condition(self, depth: int) -> Node:
        if depth > 0 and self.chance(0.5):
            if self.chance(0.2):
                return operator(BOOL, "NOT {}", Binds.NOT, self.condition(depth - 1))
            binds = self.pick([Binds.AND, Binds.OR])
            operands = self.condition(depth - 1), self.condition(depth - 1)
            return operator(BOOL, f"{{}} {binds.name} {{}}", binds, *operands)

        left = self.expression(self.type(), depth)
        negated = self.pick(["", "", "NOT "])

        def test(text: str, binds: Binds, count: int) -> Node:
            return operator(BOOL, text, binds, left, *(self.counterpart(left, depth) for _ in range(count)))

        def between() -> Node:
            low, high = self.counterpart(left, depth), self.counterpart(left, depth)
            if any(node.binds == Binds.ZONE for node in low.walk()):
                # PostgreSQL's grammar has no bare AT TIME ZONE in this place.
                low = Node(low.type, "({})", (low,))
            return operator(BOOL, f"{{}} {negated}BETWEEN {{}} AND {{}}", Binds.IN, left, low, high)

        def listed() -> Node:
            count = self.pick([1, 2, 2, 3, 3, 5])
            if self.chance(0.15):
                items = [self.constant(self.comparable(left.type), left) for _ in range(count)]
            else:
                items = [self.beside(left) for _ in range(count)]
            return operator(BOOL, f"{{}} {negated}IN ({', '.join(['{}'] * count)})", Binds.IN, left, *items)

        rules: dict[Rule, float] = {
            lambda: test(f"{{}} {self.pick(COMPARISONS)} {{}}", Binds.COMPARISON, 1): 12,
            between: 2.5,
            lambda: test(f"{{}} IS {negated}DISTINCT FROM {{}}", Binds.IS, 1): 1.2,
            lambda: test(f"{{}} IS {negated}NULL", Binds.IS, 0): 1.2,
            listed: 3,
        }
        if left.type == TEXT:
            like = f"{{}} {negated}{self.pick(['LIKE', 'LIKE', 'ILIKE'])} {{}}"
            rules[lambda: operator(BOOL, like, Binds.IN, left, self.pattern(left))] = 8
            rules[lambda: call(BOOL, "starts_with", left, self.word(["a", "ap", "冰", "", "50%"]))] = 0.5
        if left.type == BOOL:
            rules[lambda: left] = 10
            rules[lambda: test(f"{{}} IS {negated}{self.pick(['TRUE', 'FALSE'])}", Binds.IS, 0)] = 8
        if left.type in MOMENTS:
            rules[lambda: self.against_the_clock(left)] = 1.5
        return self.weighted(rules)()

    def counterpart(self, left: Node, depth: int) -> Node:
        """Something to compare with, of any type that allows it."""
        if self.chance(0.6):
            return self.beside(left)
        return self.operand(self.comparable(left.type), depth)

    def comparable(self, type: str) -> str:
        return self.type(NUMBERS if type in NUMBERS else MOMENTS if type in MOMENTS else [type])

    def pattern(self, left: Node) -> Node:
        text = self.value(TEXT, left).replace("\\", "\\\\")
        start, end = text[:2].rstrip("\\"), text[-2:].strip("\\")
        return self.word(
            [
                text,
                f"{start}%",
                f"{start}%",
                f"%{end}",
                f"%{end[:1]}%",
                f"_{text[1:]}",
                "%",
                "a_p%",
                "%\\%%",
                "__",
            ]
        )

    def against_the_clock(self, left: Node) -> Node:
        """No row lies near the present, so the two engines need not run at the same instant."""
        clock = ["now()", "current_timestamp", "current_date", "current_date - 7", "now() - interval '1 day'"]
        text = self.pick(clock)
        right = Node(UNKNOWN, text, binds=Binds.SUM)
        return operator(BOOL, f"{{}} {self.pick(['<', '>=', '>'])} {{}}", Binds.COMPARISON, left, right)

    # Aggregates

    def aggregate(self, depth: int) -> Node:
        def count(text: str) -> Node:
            return Node(BIGINT, text, (self.expression(self.type(), depth),))

        def total(name: str) -> Node:
            type = self.type(NUMBERS)
            if type in FLOATS:
                return replace(call(type, name, self.column(self.pick(COLUMNS_OF[type]))), rounded=True)
            return self.applied(
                BIGINT if name == "sum" and type in (SMALLINT, INT) else NUMERIC, name, type, depth
            )

        def extreme() -> Node:
            type = self.type([type for type in WEIGHTS if type not in (BOOL, UUID, BYTEA)])
            return self.applied(type, "min max", type, depth)

        rules: dict[Rule, float] = {
            lambda: Node(BIGINT, "count(*)"): 1,
            lambda: count("count({})"): 1,
            lambda: count("count(DISTINCT {})"): 2,
            lambda: Node(BIGINT, "count(*) FILTER (WHERE {})", (self.condition(0),)): 0.5,
            lambda: total("sum"): 4,
            lambda: total("avg"): 2.5,
            extreme: 4,
            lambda: self.applied(BOOL, "bool_and bool_or", BOOL, depth + 1): 1,
        }
        return replace(self.weighted(rules)(), aggregate=True)

    def group(self) -> Node:
        key = self.expression(self.type(), self.pick([0, 0, 1]))
        return key if key.columns else self.column("region")
