"""Which outputs a layer has."""

from collections.abc import Collection, Sequence

from tf_forest_var.stages import STAGES
from tf_forest_var.stages.base import Stage

STAGE_OF = {key: stage for stage in STAGES for key in stage.outputs}


def check_selection(outputs: object) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    keys = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(keys, Collection) or not keys or not all(k in [*STAGE_OF] for k in keys):
        raise ValueError(f"outputs must be some of {list(STAGE_OF)}, got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, keys)))


def available(stages: Sequence[Stage], selected: Sequence[str] | None) -> Sequence[str]:
    """The selected keys, which the fitted `stages` must give, or else all that they give."""
    if not stages:
        raise RuntimeError("The layer has no statistics yet. Call adapt(x, y) first.")
    for key in selected or ():
        if STAGE_OF[key] not in stages:
            raise RuntimeError(
                f"The output {key!r} needs {STAGE_OF[key].fitted_by}, called after the last "
                "change to the layer's statistics."
            )
    return selected or [key for stage in stages for key in stage.outputs]
