"""A survey's sampling units, counted before any row is dropped.

The complete rows are a random part of the sample, so a unit that loses all its rows still counts,
with a score of zero. R's `svyglm` does the same.
"""

import numpy as np

from separatrix.certificate import Array
from separatrix.readers.columns import ColumnReader
from separatrix.readers.schema import listed


def sampling_units(
    reader: ColumnReader, strata: Array | None, clusters: Array | None, kept: Array
) -> tuple[Array | None, Array]:
    """The clusters, with one name in two strata as two clusters; and the units in each stratum."""
    if strata is None:
        count = len(kept) if clusters is None else len(np.unique(clusters[~np.isnan(clusters)]))
        return clusters, np.array([count])
    if clusters is not None:
        clusters = strata * (np.nan_to_num(clusters).max() + 1) + clusters
    units = np.arange(len(kept)) + 0 * strata if clusters is None else clusters
    known = np.flatnonzero(~np.isnan(units))
    firsts = known[np.unique(units[known], return_index=True)[1]]
    sizes = np.bincount(strata[firsts].astype(int))
    is_lonely = (sizes[strata[firsts].astype(int)] == 1) & np.isin(strata[firsts], strata[kept])
    if is_lonely.any():
        text = reader.text(column := reader.table.named(str(reader.options.strata), "--strata"))
        names = [repr(text.spellings[place].strip()) for place in text.places[firsts[is_lonely]]]
        subject = "stratum {} of {!r} has" if len(names) == 1 else "strata {} of {!r} each have"
        raise ValueError(
            f"The {subject.format(listed(names), column)} only one "
            f"{'row' if clusters is None else 'cluster'}, and a variance needs two sampling units. "
            "Merge such a stratum with a similar one."
        )
    return clusters, sizes
