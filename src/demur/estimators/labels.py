"""True values that come after a fit, read as the fit read its own."""

from demur._utils import Foreign
from demur.estimators.life import State
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.sentinels import certain_codes
from demur.tables.columns.targets import is_several
from demur.tables.truth import Truth


def labelled_for(state: State, X: Foreign, y: Foreign, groups: Foreign = None, gaps: bool = False) -> Batch:
    """Labelled rows with a column of y for each target, which has NaN where a code stood for a gap."""
    names = state.names
    if not isinstance(y, Truth) and is_several(y) != bool(names):
        wanted = f"a column for each of {listing(names)}" if names else "one value for each row"
        raise ValueError(f"y must have {wanted}, as it had in training.")
    targets, columns = state.origin.targets, []
    batch = Batch.labelled(X, y, groups, gaps=gaps, targets=targets)
    truth = batch.truth if batch.y.ndim == 2 else batch.truth[:, None]
    for j, (target, model) in enumerate(zip(targets, state.models, strict=True)):
        # Only where training had no negative value does a negative code show itself. Any other is a miss.
        looks = model.range[0] >= 0 and not target.keeps_codes
        more = certain_codes(truth[:, j].measured) if looks else ()
        columns.append(target.without_codes(truth[:, j], more).within(*model.range))
    return batch.with_truth(Truth.side_by_side(columns))
