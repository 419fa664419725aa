"""Which outputs a layer has."""

from collections.abc import Collection

from tf_forest_var.engines.base import Engine
from tf_forest_var.stages import STAGES
from tf_forest_var.stages.base import Stage

_KEYS = list(dict.fromkeys(key for stage in STAGES for key in stage.outputs))


def check_selection(outputs: object) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    keys = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(keys, Collection) or not keys or not all(key in _KEYS for key in keys):
        raise ValueError(f"outputs must be some of {_KEYS}, got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, keys)))


def stages_of(engine: Engine) -> dict[str, Stage]:
    """Each output that this kind of model can have, and the stage that gives it."""
    return {key: stage for stage in STAGES for key in stage.possible(engine)}


def check_possible(engine: Engine, keys: Collection[str]) -> None:
    possible = stages_of(engine)
    for key in keys:
        if key not in possible:
            check_selection([key])
            raise ValueError(
                f"The output {key!r} needs a forest whose trees each predict y in its own units. "
                f"This model has {list(possible)}."
            )
