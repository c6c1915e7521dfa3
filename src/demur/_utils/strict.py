"""Values as JSON allows them."""

import math
from typing import Any


def strict(value: Any) -> Any:
    """JSON has no NaN or infinity, and knows nothing of NumPy's scalars."""
    if isinstance(value, dict):
        return {key: strict(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [strict(item) for item in value]
    value = value.item() if hasattr(value, "item") else value
    return None if isinstance(value, float) and not math.isfinite(value) else value
