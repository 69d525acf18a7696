"""A column's plan in SQL: the steps from a cell to a number, or to a level's number.

A cell without digits is missing, as it is for `predict`. One with digits that these steps cannot
read is NULL, and so is its row's prediction: a query cannot ask what was meant.
"""

import math
from string import ascii_lowercase, digits

from separatrix.errors import MAX_MAGNITUDE
from separatrix.formats.sql.syntax import case, name, number, string
from separatrix.models.schema import Column
from separatrix.readers.columns import date_codes
from separatrix.readers.dates import FIRST_OF_1900S, MONTHS
from separatrix.readers.levels import level_reader, likely_spellings
from separatrix.readers.missing import Codes
from separatrix.readers.numbers import MINUSES, SPACES, TRUTHS

Step = dict[str, str]  # One SELECT's names and expressions, in terms of the step before.
BLANK = number(MAX_MAGNITUDE * 10)  # A missing number, until the last step fills it in.
PADDING = string(" \t$€£%<>+")  # A later table may have these, whatever training had.
DIGITS, NO_DIGITS = string(digits), string(f"{ascii_lowercase} ,./-:{SPACES}")
MOST_NESTED = 10  # Calls. SQLite's parser has a short stack.


def _level_steps(column: Column, cell: str, x: str) -> list[Step]:
    """Training's spellings match exactly. Only for others do padding and case give way."""
    read = level_reader(column)
    fill = number(column.stand_in) if column.keeps_blanks else int(column.stand_in)

    def level(spelling: str) -> int | str:
        return fill if math.isnan(found := read(spelling)) else int(found)

    known = [each for each in likely_spellings(column) if level(each) != -1 and "\0" not in each]
    unpadded = [each for each in known if each == each.strip()]
    caseless = [
        e
        for e in unpadded
        if level(e.upper()) == level(e.lower()) == level(e) and e.upper() != e.lower()
    ]
    found = case(f"LOWER(TRIM({x}))", [(f"LOWER({string(e)})", level(e)) for e in caseless], -1)
    found = case(f"TRIM({x})", [(string(each), level(each)) for each in unpadded], found)
    found = case(x, [(string(each), level(each)) for each in known if each != each.strip()], found)
    return [{x: f"COALESCE(AS_TEXT({cell}), '')"}, {x: found}]


def _typed_text(column: Column, cell: str) -> str:
    """The cell as text. A stored float keeps all its digits, and takes the column's mark."""
    text = f"NUMBER_TEXT({cell})"
    marked = f"IS_STORED_NUMBER({cell})", f"REPLACE({text}, '.', ',')"
    return case("", [marked] * (column.style == ","), text)


def _unformatted(column: Column, x: str) -> list[Step]:
    """From a number as people write it to one as SQL does."""
    changes = dict.fromkeys(sorted(column.signs, key=len, reverse=True), "")
    changes |= dict.fromkeys(f"({MINUSES}", "-") | dict.fromkeys(f") {SPACES}", "")
    pairs, steps = [pair for pair in changes.items() if pair[0] != "-"], []
    for start in range(0, len(pairs), MOST_NESTED):
        changed = x
        for old, new in pairs[start : start + MOST_NESTED]:
            changed = f"REPLACE({changed}, {string(old)}, {string(new)})"
        steps.append({x: changed})
    steps.append({x: case("", [(f"{x} LIKE '%_-'", f"'-' || RTRIM({x}, '-')")], x)})
    if column.style == ",":
        is_grouped = f"{x} LIKE '%.___,%' OR ({x} LIKE '%_.___' AND LTRIM({x}, '-') NOT LIKE '0%')"
        ungrouped = case("", [(is_grouped, f"REPLACE({x}, '.', '')")], x)
        steps.append({x: f"REPLACE({ungrouped}, ',', '.')"})
    elif column.style == ".":
        is_grouped = f"{x} LIKE '%,___' OR {x} LIKE '%,___.%'"
        steps.append({x: case("", [(is_grouped, f"REPLACE({x}, ',', '')")], x)})
    return steps


def _filled(column: Column, x: str, codes: list[float]) -> Step:
    is_code = f" OR {x} IN ({', '.join(map(number, codes))})" if codes else ""
    is_missing = f"ABS({x}) > {number(MAX_MAGNITUDE)}{is_code}"
    return {x: case("", [(is_missing, number(column.stand_in))], x)}


def _spelled(column: Column) -> dict[str, float | None]:
    """The cells that no rule reads: strays, words, and codes that are text."""
    found = dict(column.spellings) | {c: None for c in column.codes if not Codes([c]).numbers}
    return {cell: value for cell, value in found.items() if "\0" not in cell}


def _number_steps(column: Column, cell: str, x: str) -> list[Step]:
    mark, known = column.style or ".", []
    truths = {way(word): v for word, v in TRUTHS.items() for way in (str, str.upper, str.title)}
    for typed, value in (truths | {"#DIV/0!": None} | _spelled(column)).items():
        plain = "" if value is None else repr(value).replace(".", mark)
        known.append((string(typed), string(plain)))
    steps = [{x: f"COALESCE({_typed_text(column, cell)}, '')"}, {x: case(x, known, x)}]
    steps += _unformatted(column, x) if column.signs or column.style else []
    steps.append({x: f"RTRIM(LTRIM({steps.pop()[x]}, {PADDING}), {PADDING})"})
    steps.append({x: case("", [(f"HAS_DIGIT({x})", f"AS_NUMBER({x})")], BLANK)})
    return [*steps, _filled(column, x, Codes(column.codes).numbers)]


def _leading(text: str, characters: str = DIGITS) -> str:
    return f"SUBSTR({text}, 1, LENGTH({text}) - LENGTH(LTRIM({text}, {characters})))"


def _value(text: str) -> str:
    return f"CAST(NULLIF({text}, '') AS DOUBLE)"


def _date_fields(column: Column, cell: str, x: str) -> list[Step]:
    """Peels a date's runs of digits off, one a step. The engines' own parsers all differ."""
    rest, named, text = f"{x}_rest", f"{x}_named", f"DATE_TEXT({cell})"
    beyond = f"LTRIM(LTRIM({rest}, {DIGITS}), {NO_DIGITS})"
    months = [(f"{x} LIKE '%{month[:3]}%'", place) for place, month in enumerate(MONTHS, 1)]
    strays = [(string(typed), "''") for typed in _spelled(column)]
    changes = [
        {x: case(text, strays, f"COALESCE(LOWER(TRIM({text})), '')")},
        {named: case("", months, "NULL"), rest: f"LTRIM({x}, {NO_DIGITS})"},
        {f"{x}_a": _leading(rest), rest: beyond},
        {f"{x}_b": _leading(rest), rest: beyond},
        {f"{x}_c": _leading(rest), rest: case("", [(f"{named} IS NULL", beyond)], rest)},
        {f"{x}_hour": _leading(rest), rest: beyond},
        {f"{x}_minute": _leading(rest), rest: f"LTRIM(LTRIM({rest}, {DIGITS}), ':')"},
        {
            f"{x}_second": _leading(rest, string(f"{digits}.")),
            rest: f"REPLACE(LTRIM({rest}, {string(f'{digits}. {ascii_lowercase}')}), ':', '')",
        },
        {f"{x}_zone": _leading(f"SUBSTR({rest}, 2)")},
    ]
    steps: list[Step] = []
    for change in changes:
        steps.append({key: key for key in (steps[-1] if steps else ())} | change)
    return steps


def _date_steps(column: Column, cell: str, x: str) -> list[Step]:
    a, b, c, hour, minute, second, zone = (
        _value(f"{x}_{part}") for part in ("a", "b", "c", "hour", "minute", "second", "zone")
    )
    named, year, month, day, time = (f"{x}_{p}" for p in ("named", "year", "month", "day", "time"))
    is_named, year_first = f"{named} IS NOT NULL", f"LENGTH({x}_a) = 4"
    day_first, month_first = f"{x} LIKE '%.%.%' OR {a} > 12 OR {a} = {b}", f"{b} > 12"
    if column.style == "dmy":
        day_first = "1 = 1"
    elif column.style == "mdy":
        day_first, month_first = f"{x} LIKE '%.%.%'", "1 = 1"
    halves = [(f"{x} LIKE '%pm%' AND {hour} < 12", 12), (f"{x} LIKE '%am%' AND {hour} = 12", -12)]
    in_hours = f"LENGTH({x}_zone) <= 2"
    ahead = case("", [(in_hours, f"60 * {zone}")], f"{zone} - 40 * FLOOR({zone} / 100)")
    sign = case(f"SUBSTR({x}_rest, 1, 1)", [("'+'", 1), ("'-'", -1)], 0)
    fields = {
        x: f"{x}_a",
        year: case("", [(year_first, f"{x}_a"), (is_named, f"{x}_b")], f"{x}_c"),
        month: case(
            "", [(is_named, named), (year_first, b), (day_first, b), (month_first, a)], "NULL"
        ),
        day: case(
            "", [(year_first, case("", [(is_named, b)], c)), (f"{is_named} OR {day_first}", a)], b
        ),
        time: f"3600 * (COALESCE({hour}, 0) + {case('', halves, 0)}) + 60 * COALESCE({minute}, 0) "
        f"+ COALESCE({second}, 0) - 60 * COALESCE({sign} * {ahead}, 0)",
    }
    if column.reads_months:  # A month has one run of digits fewer than a day has.
        is_month = f"{x}_c = '' AND ({named} IS NULL OR {x}_b = '')"
        of_month = {
            year: case("", [(year_first, f"{x}_a")], f"{x}_b"),
            month: case("", [(is_named, named), (year_first, b)], a),
            day: "1",
        }
        fields |= {key: case("", [(is_month, own)], fields[key]) for key, own in of_month.items()}
    century = case("", [(f"{_value(year)} < {FIRST_OF_1900S}", 2000)], 1900)
    full = case(
        f"LENGTH({year})", [("4", _value(year)), ("2", f"{_value(year)} + {century}")], "NULL"
    )
    # Years that start in March have their leap day last, so that a formula gives the months' days.
    is_early = f"{month} <= 2"
    shifted = {key: key for key in fields} | {
        year: f"{full} - {case('', [(is_early, 1)], 0)}",
        month: case(
            "",
            [
                (f"{month} BETWEEN 1 AND 2", f"{month} + 9"),
                (f"{month} BETWEEN 3 AND 12", f"{month} - 3"),
            ],
            "NULL",
        ),
    }
    days = (
        f"365 * {year} + FLOOR({year} / 4) - FLOOR({year} / 100) + FLOOR({year} / 400) "
        f"+ FLOOR((153e0 * {month} + 2) / 5) + {day} - 719469 + {time} / 86400"
    )
    last = {x: case("", [(f"{x} = ''", BLANK), (f"{day} BETWEEN 1 AND 31", days)], "NULL")}
    codes = date_codes(Codes(column.codes), column.style, column.reads_months).tolist()
    return [*_date_fields(column, cell, x), fields, shifted, last, _filled(column, x, codes)]


def steps_of(column: Column, x: str) -> list[Step]:
    """The last step gives only `x`."""
    cell = f"data.{name(column.name)}"  # Unqualified, SQLite would take a wrong name for text.
    if column.kind == "category":
        return _level_steps(column, cell, x)
    if column.kind == "date":
        return _date_steps(column, cell, x)
    return _number_steps(column, cell, x)
