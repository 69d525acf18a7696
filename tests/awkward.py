"""Generated tables of awkward columns, each with the values that it is meant to hold."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

N = 160
SHARES = [0.15, 0.25, 0.6]  # Of three levels. The commonest is plain to see.


@dataclass
class Awkward:
    meant: pd.Series  # Numbers, times or levels, with nulls.
    typed: list  # The cells of a text file.
    flags: tuple = ()
    stored: pd.Series | None = None  # As a typed source holds it, if that is not `meant`.


def spelled(meant, spell, blanks=("",)):
    cells = [None if pd.isna(value) else spell(value) for value in meant]
    return [blanks[i % len(blanks)] if cell is None else cell for i, cell in enumerate(cells)]


def with_gaps(values, rng):
    return pd.Series(values).mask(rng.random(N) < 0.08)


def amounts(spell, blanks=("", "NA")):
    def make(rng):
        meant = with_gaps(rng.normal(900, 1500, N).round(2), rng)
        return Awkward(meant, spelled(meant, spell, blanks))

    return make


def continental(value):
    return f"{value:,.2f}".translate(str.maketrans(",.", ".,"))


def coded(codes, flags=(), scale=False):
    def make(rng):
        meant = with_gaps(rng.integers(1, 6, N) if scale else rng.normal(5, 1, N).round(2), rng)
        typed = spelled(meant, "{:g}".format, codes)
        return Awkward(meant, typed, flags, pd.Series(typed).astype(float))

    return make


def bounded(rng):
    meant = with_gaps(rng.integers(1, 9, N) / 2, rng)
    ends = {0.5: "<0.5", 4: "4+", 3.5: "≥ 3.5", 3: "3 or more"}
    return Awkward(meant, spelled(meant, lambda value: ends.get(value, f"{value:g}")))


def with_strays(rng):
    meant = pd.Series(rng.normal(size=N).round(2)).mask(np.arange(N) % 50 == 7)
    return Awkward(meant, spelled(meant, str, ("see note 4", "pending", "12abc")))


def truths(rng):
    meant = with_gaps(rng.random(N) < 0.5, rng).astype("boolean")
    return Awkward(meant, spelled(meant, lambda value: str(value).upper()))


def times(form, unit="D", zone=None, flags=()):
    def make(rng):
        steps = pd.to_timedelta(rng.integers(0, 900 if unit == "D" else 10**6, N), unit=unit)
        meant = with_gaps(pd.Timestamp("1999-11-01", tz=zone) + steps, rng)
        spell = form if callable(form) else lambda moment: moment.strftime(form)
        return Awkward(meant, spelled(meant, spell, ("", ".")), flags)

    return make


def levels(names, ways=(str,), blanks=("", "NA"), flags=()):
    def make(rng):
        meant = with_gaps(rng.choice(names, N, p=SHARES), rng)
        typed = spelled(meant, lambda name: ways[int(rng.random() ** 2 * len(ways))](name), blanks)
        return Awkward(meant, typed, flags)

    return make


def numbered_levels(rng):
    meant = with_gaps(rng.choice([2.0, 10.0, 7.5], N, p=SHARES), rng)
    column = meant.map("{:g}".format, na_action="ignore")
    return Awkward(column, spelled(meant, "{:g}".format), ("--categorical", "{}"), meant)


# The columns of one table share a decimal mark, as those of one file do.
POINTS = {
    "plain": amounts(str, ("", "?", ".a")),
    "grouped": amounts("{:,.2f}".format),
    "dollars": amounts(lambda v: f"${v:,.2f}" if v >= 0 else f"(${-v:,.2f})"),
    "francs": amounts(lambda v: f"CHF {v:,.2f}".replace(",", "'").replace("-", "−")),
    "trailing": amounts(lambda v: f" {abs(v):.2f}{'-' * (v < 0)} "),
    "percent": amounts("{:.2f}%".format, ("-", "n/a")),
    "wide": amounts(lambda v: f"{v:.2f}".replace("7", "７")),
    "declared": coded(("-999.9", "-1"), ("--na=-999.9", "--na=-1")),
    "bounded": bounded,
    "strays": with_strays,
}
COMMAS = {
    "euros": amounts(lambda v: f"{continental(v)}\xa0€"),
    "spaced": amounts(
        lambda v: f"kr. {continental(v)}".replace(".", "\u202f").replace("r\u202f", "r.")
    ),
    "comma": amounts(lambda v: f"{v:.2f}".replace(".", ",")),
}
OTHERS = {
    "survey": coded(("98", "99"), scale=True),
    "truth": truths,
    "iso": times("%Y-%m-%d"),
    "zoned": times(pd.Timestamp.isoformat, "s", "Asia/Kolkata"),
    "precise": times("%Y-%m-%d %H:%M:%S.%f%z", "ms", "America/St_Johns"),
    "british": times("%d/%m/%y"),
    "american": times(lambda t: f"{t.month}/{t.day}/{t.year} {t:%I:%M %p}", "min"),
    "german": times("%d.%m.%Y"),
    "sas": times(lambda t: f"{t:%d%b%Y:%H:%M:%S}".upper(), "s"),
    "stata": times(lambda t: f"{t:%d%b%Y}".lower()),
    "wordy": times("%A, %B %d, %Y"),
    "unicode": levels(["50 µg", "9 m² flat", "New\xa0York"]),
    "cased": levels(["Köln", "Straße", "München"], (str, str.upper, " {}\t".format)),
    "quotes": levels(["O'Neil", 'say "hi"', "'); DROP TABLE data; --"], blanks=(".", "")),
    "region": levels(["EU", "APAC", "NA"], blanks=("",), flags=("--not-na", "NA")),
    "genotype": levels(["aa", "Aa", "AA"], blanks=("unknown",), flags=("--na", "unknown")),
    "grade": numbered_levels,
    "marks": levels(["1", "2-", "2"]),
}


def table(seed, k):
    """Columns by name, and labels. Five seeds in a row hold every kind of column."""
    rng, part = np.random.default_rng(seed), seed % 5
    kinds = [*COMMAS.items()] if part == 4 else [*POINTS.items()][part::4]
    columns = {name: make(rng) for name, make in [*kinds, *[*OTHERS.items()][part::5]]}
    ranks = [column.meant.astype(object).rank(pct=True).fillna(0.5) for column in columns.values()]
    score = 3 * np.sum(ranks, axis=0) + rng.logistic(size=N)
    return columns, np.array(["no", "it's so", "yes"])[pd.qcut(score, k, labels=False)]


def as_numbers(meant):
    """Dates in days since 1970."""
    if meant.dtype.kind == "M":
        return (
            (pd.to_datetime(meant, utc=True) - pd.Timestamp(0, tz="UTC")) / pd.Timedelta(1, "D")
        ).to_numpy()
    return meant.to_numpy(float, na_value=np.nan)
