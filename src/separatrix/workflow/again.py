"""A model's problem, solved again on the rows that the checker has."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from separatrix.certificate import Chunks, LimitClaim, MarginClaim
from separatrix.data.arrangement import with_sets
from separatrix.data.arrays import dense, is_sparse, stacked
from separatrix.data.dataset import Dataset, dataset
from separatrix.data.pieces import Piece, piece_dataset, streamed
from separatrix.data.threads import own_threads
from separatrix.families.logistic.limit import LimitSpec
from separatrix.families.table import spec_of
from separatrix.fit import finish
from separatrix.fit.spec import Draft
from separatrix.models.model import Model
from separatrix.solvers.monitor import Monitor

MOST_ENTRIES_IN_MEMORY = 100_000_000  # More, which may not fit, go to a scratch file.
MOST_STEPS = 1_000


def gathered(model: Model, chunks: Chunks) -> Dataset:
    """The checker's rows in memory. They are scaled and weighted as the model's were."""
    rows, labels, weights = zip(*chunks(), strict=True)
    X, d = stacked(rows), model.n_features
    y, sets = model.classes[np.concatenate(labels)], None
    if model.claim is not None and model.claim.has_sets:
        X, sets = X[:, :-1], dense(X[:, -1:])[:, 0]
    has_offset = model.claim is not None and model.claim.has_offset
    data = spec_of(model).arranged(
        dataset(X[:, :d] if has_offset else X, y, np.concatenate(weights))
    )
    return with_sets(replace(data, offset=dense(X[:, d:])) if has_offset else data, sets)


def _loader(piece: Piece) -> Callable[[], Piece]:
    return lambda: piece


@own_threads()
def solved_again(model: Model, chunks: Chunks, tol: float) -> Draft:
    spec, claim = spec_of(model).fixed(model), model.claim
    if isinstance(claim, LimitClaim):
        spec = LimitSpec.of(vars(spec))
    entries = sum(0 if is_sparse(X) else X.size for X, _, _ in chunks())
    if isinstance(claim, MarginClaim) and not claim.is_l1 and entries > MOST_ENTRIES_IN_MEMORY:
        data = piece_dataset(streamed(map(_loader, chunks())))
    else:
        data = gathered(model, chunks)
    return finish.solved(spec, data, Monitor(tol, MOST_STEPS))
