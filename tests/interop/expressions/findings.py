"""Counts the outcomes of a run, and describes the failures so that each can be tried again by hand."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

import psycopg

from expressions.constants import text_of
from expressions.dataset import PLAIN, VALUES
from expressions.engines import Answer
from expressions.shrinking import shrink
from expressions.trees import Node
from expressions.verdicts import Judge, Outcome, Row, Verdict

SHOWN = 40
SHRUNK = 300
"""How many WRONG cases are shrunk, shortest first."""

Case = tuple[int, Outcome]


class Findings:
    def __init__(self) -> None:
        self.counts: Counter[Verdict] = Counter()
        self.both_failed = 0
        self._cases: dict[Verdict, list[Case]] = defaultdict(list)

    def add(self, number: int, outcome: Outcome) -> None:
        self.counts[outcome.verdict] += 1
        if outcome.verdict != Verdict.EQUAL:
            self._cases[outcome.verdict].append((number, outcome))
        elif outcome.theirs.sqlstate:
            self.both_failed += 1

    def summary(self) -> str:
        total = self.counts.total()
        shares = (f"{v.name} {self.counts[v]} ({self.counts[v] / total:.2%})" for v in Verdict)
        return f"{total} cases: {', '.join(shares)}. Of the EQUAL, both fail in {self.both_failed}."

    def report(self, judge: Judge) -> str:
        lines = [*self._errors(judge), *self._wrong(judge)]
        if invalid := sorted(self._cases[Verdict.INVALID], key=_length)[:SHOWN]:
            lines += ["", "INVALID:", *(f"#{number} {describe(outcome)}" for number, outcome in invalid)]
        return "\n".join([*lines, "", self.summary()])

    def _errors(self, judge: Judge) -> list[str]:
        groups: dict[str, list[Case]] = defaultdict(list)
        for case in self._cases[Verdict.ERROR]:
            groups[_without_values(case[1].ours)].append(case)
        lines = ["", "ERROR, by message, with the shortest example:"]
        for message, cases in sorted(groups.items(), key=lambda group: -len(group[1])):
            number, outcome = min(cases, key=_length)
            smallest = shrink(judge, outcome)
            example = smallest if _without_values(smallest.ours) == message else outcome
            lines += [f"{len(cases):5}× {example.ours.sqlstate} {example.ours.message[:220]}"]
            lines += [f"       #{number} {_question(example)}"]
        return lines

    def _wrong(self, judge: Judge) -> list[str]:
        cases = sorted(self._cases[Verdict.WRONG], key=_length)
        shrunk = [(number, shrink(judge, outcome)) for number, outcome in cases[:SHRUNK]]
        shapes: dict[str, list[Case]] = defaultdict(list)
        for case in sorted(shrunk, key=_length):
            shapes[_shape(case[1])].append(case)
        lines = [
            "",
            f"WRONG: the shortest {len(shrunk)} shrink to {len(shapes)} shapes. The shortest of each:",
        ]
        for alike in [*shapes.values()][:SHOWN]:
            number, outcome = alike[0]
            lines.append(f"{len(alike):5}× #{number} {describe(outcome)}")
        return lines


def describe(outcome: Outcome) -> str:
    """The statement and the two answers, with only the rows in which they differ."""
    differ = bool(outcome.only_theirs or outcome.only_ours)
    theirs = sorted(outcome.only_theirs if differ else outcome.theirs.rows, key=repr)
    ours = sorted(outcome.only_ours if differ else outcome.ours.rows, key=repr)
    line = f"{_question(outcome)} → PostgreSQL {_answer(outcome.theirs, theirs)}"
    line += f" | we {_answer(outcome.ours, ours)}"
    if outcome.query and outcome.query.lists_rows and differ:
        id = int((theirs or ours)[0][0] or 0)
        columns = dict.fromkeys(name for node in outcome.query.parts for name in node.columns)
        values = (f"{c}={'NULL' if VALUES[c][id] is None else repr(text_of(VALUES[c][id]))}" for c in columns)
        line += f" | row {id}: {', '.join(values)}"
    return line.replace("\n", "\\n")


def _question(outcome: Outcome) -> str:
    statement = outcome.statement
    where = statement.zone if outcome.layout == PLAIN else f"{statement.zone}, only {outcome.layout}"
    parameters = "".join(f"; ${at}={p.shown}" for at, p in enumerate(statement.parameters, 1))
    return f"[{where}] {statement.sql}{parameters}".replace("\n", "\\n")


def _answer(answer: Answer, rows: Sequence[Row]) -> str:
    if answer.sqlstate:
        return f"{answer.sqlstate} {answer.message[:160]}"
    shown = [":".join("NULL" if v is None else v.decode()[:60] for v in row) for row in rows[:2]]
    more = [f"+{len(rows) - 2}"] if len(rows) > 2 else []
    type = psycopg.postgres.types.get(answer.types[-1])
    return f"{type.name if type else answer.types[-1]} [{', '.join(shown + more)}]"


def _length(case: Case) -> int:
    return len(case[1].statement.sql)


def _without_values(answer: Answer) -> str:
    return answer.sqlstate + re.sub(r"""'[^']*'|"[^"]*"|-?\d[\d.e+:-]*""", "…", answer.message)[:110]


def _shape(outcome: Outcome) -> str:
    """The outermost operation and the types that go into it, whatever their spelling."""
    assert outcome.query
    node: Node = outcome.query.value or outcome.query.parts[-1]
    text = node.text.replace("({})", "{}") if node.operands else "constant"
    text = re.sub(r"^CAST\(.*|^\{\}::.*", "cast", text)
    text = re.sub(r"^\{\} ([<>=!]+|(NOT )?(IN|BETWEEN)|IS (NOT )?DISTINCT) .*", "comparison", text)
    operands = sorted({operand.type for operand in node.operands})
    return f"{node.type} {text} {operands} {outcome.ours.sqlstate} {outcome.theirs.sqlstate}"
