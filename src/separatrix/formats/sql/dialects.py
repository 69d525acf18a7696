"""From the query in plain SQL to an engine's own, through SQLGlot.

SQLGlot quotes names and text, and spells the standard functions. The engines differ in a few
further ways, for which the query calls the made-up functions in `FUNCTIONS`.
"""

from functools import cache
from typing import Any

import sqlglot
from sqlglot import exp

NAMES = {"sqlserver": "tsql"}  # SQLGlot's, where they are not ours.
POSTGRES_NUMBER = "'^[-+]?([0-9]+[.]?[0-9]*|[.][0-9]+)([eE][-+]?[0-2]?[0-9]{1,2})?$'"
EXACT_ORDER = "COLLATE Latin1_General_BIN2"  # By default, SQL Server takes 'a' for 'A'.
# Each is in its engine's own dialect, and is a function of x.
FUNCTIONS = {
    "AS_TEXT": {
        "sqlserver": f"CONVERT(NVARCHAR(4000), x) {EXACT_ORDER}",
        "": "CAST(x AS TEXT)",
    },
    "DATE_TEXT": {
        "sqlserver": "CONVERT(NVARCHAR(4000), x, 121)",
        "": "CAST(x AS TEXT)",
    },
    # With all the digits of a stored float.
    "NUMBER_TEXT": {
        "sqlite": "CASE WHEN TYPEOF(x) = 'real' THEN QUOTE(x) ELSE CAST(x AS TEXT) END",
        "snowflake": "IFF(IS_DOUBLE(TO_VARIANT(x)), TO_JSON(TO_VARIANT(x)), CAST(x AS TEXT))",
        "sqlserver": f"CONVERT(NVARCHAR(4000), x, 3) {EXACT_ORDER}",
        "": "CAST(x AS TEXT)",
    },
    "IS_STORED_NUMBER": {
        "sqlite": "TYPEOF(x) = 'real'",
        "duckdb": "TYPEOF(x) <> 'VARCHAR'",
        "postgres": "CAST(PG_TYPEOF(x) AS TEXT) IN ('numeric', 'real', 'double precision')",
        "snowflake": "TYPEOF(TO_VARIANT(x)) <> 'VARCHAR'",
        "bigquery": "TYPEOF(x) <> 'STRING'",
        "spark": "TYPEOF(x) <> 'string'",
        "sqlserver": "SQL_VARIANT_PROPERTY(x, 'BaseType') IN "
        "('float', 'real', 'decimal', 'numeric', 'money')",
    },
    "HAS_DIGIT": {
        "sqlite": "x GLOB '*[0-9]*'",
        "duckdb": "x GLOB '*[0-9]*'",
        "postgres": "x ~ '[0-9]'",
        "snowflake": "REGEXP_LIKE(x, '.*[0-9].*', 's')",
        "bigquery": "REGEXP_CONTAINS(x, '[0-9]')",
        "spark": "x RLIKE '[0-9]'",
        "sqlserver": "x LIKE '%[0-9]%'",
    },
    # NULL unless the whole text is one.
    "AS_NUMBER": {
        "sqlite": "CASE WHEN CAST(x AS NUMERIC) = x THEN CAST(x AS REAL) END",
        "postgres": f"CASE WHEN x ~ {POSTGRES_NUMBER} THEN CAST(x AS DOUBLE PRECISION) END",
        "": "TRY_CAST(x AS DOUBLE)",
    },
}


@cache
def _definition(function: str, dialect: str) -> Any:
    ways = FUNCTIONS[function]
    if dialect not in ways:
        return sqlglot.parse_one(ways[""])
    found = sqlglot.parse_one(ways[dialect], read=NAMES.get(dialect, dialect))
    for cast in found.find_all(exp.Cast) if dialect == "sqlite" else ():
        if cast.to.is_type("decimal"):  # SQLGlot would write REAL, which compares otherwise.
            cast.set("to", exp.DataType(this=exp.DataType.Type.USERDEFINED, kind="NUMERIC"))
    return found


def _defined(call: Any, dialect: str) -> Any:
    body = exp.paren(_definition(call.name, dialect))
    for column in list(body.find_all(exp.Column)):
        if column.name == "x":
            column.replace(call.expressions[0].copy())
    return body


def _fence(step: Any, dialect: str) -> None:
    """This keeps a planner from pasting the step into every use of it."""
    if dialect == "sqlite":
        step.limit(-1, copy=False)
    if dialect in ("sqlite", "postgres"):
        step.offset(0, copy=False)


def translated(query: str, dialect: str) -> str:
    tree, dialect = sqlglot.parse_one(query), {"tsql": "sqlserver"}.get(dialect, dialect)
    if dialect == "sqlserver":  # Without N, text outside the server's code page is lost.
        for literal in list(tree.find_all(exp.Literal)):
            if literal.is_string and not literal.name.isascii():
                literal.replace(exp.National(this=literal.name))
    for call in reversed(list(tree.find_all(exp.Anonymous))):  # Inner calls go first.
        if call.name in FUNCTIONS:
            call.replace(_defined(call, dialect))
    for division in tree.find_all(exp.Div):  # No divisor is zero, and no quotient is whole.
        division.set(
            "typed", sqlglot.Dialect.get_or_raise(NAMES.get(dialect, dialect)).TYPED_DIVISION
        )
    for extreme in tree.find_all(exp.Greatest, exp.Least):  # The query tests for NULL itself.
        extreme.set("ignore_nulls", True)
    for step in tree.find_all(exp.CTE):
        _fence(step.this, dialect)
    return _lines(tree, NAMES.get(dialect, dialect))


def _lines(tree: Any, dialect: str) -> str:
    """One for each expression. SQLGlot's own layout would also indent a line break within text."""

    def text(node: Any) -> str:
        return str(node.sql(dialect, copy=False, unsupported_level=sqlglot.ErrorLevel.RAISE))

    def select(step: Any) -> str:
        clauses = [step.args.get(key) for key in ("from_", "limit", "offset")]
        ending = " ".join(text(clause) for clause in clauses if clause is not None)
        return "SELECT\n  " + ",\n  ".join(map(text, step.expressions)) + f"\n{ending}"

    steps = [f"{step.alias} AS (\n{select(step.this)}\n)" for step in tree.ctes]
    return "WITH " + ",\n".join(steps) + f"\n{select(tree)};\n"
