"""True values that come after a fit, read as the fit read its own."""

from demur._utils import Foreign
from demur.estimators.life import State
from demur.regressors.scoring import target_order
from demur.tables.batch import Batch
from demur.tables.columns.names import listing
from demur.tables.columns.sentinels import certain_codes
from demur.tables.columns.targets import is_several
from demur.tables.sources.screening import measured, without_codes
from demur.tables.truth import Truth


def labelled_for(state: State, X: Foreign, y: Foreign, groups: Foreign = None, gaps: bool = False) -> Batch:
    """Labelled rows with a column of y for each target, which has NaN where a code stood for a gap."""
    names = state.names
    if not isinstance(y, Truth) and is_several(y) != bool(names):
        wanted = f"a column for each of {listing(names)}" if names else "one value for each row"
        raise ValueError(f"y must have {wanted}, as it had in training.")
    batch = Batch.labelled(X, y, groups, gaps=gaps)
    truth = batch.truth if batch.y.ndim == 2 else batch.truth[:, None]
    order = target_order(names, y) if names and not isinstance(y, Truth) else range(len(state.models))
    columns = []
    for model, column in zip(state.models, order, strict=True):
        target_truth, schema = truth[:, column], model.schema
        # Only where training had no negative value does a negative code show itself. Any other is a miss.
        looks = model.range[0] >= 0 and not schema.keeps_codes
        codes = schema.target_codes + (certain_codes(measured(target_truth)) if looks else ())
        columns.append(without_codes(target_truth, [codes]).within(*model.range))
    return batch.with_truth(Truth.side_by_side(columns))
