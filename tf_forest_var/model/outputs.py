"""Which outputs a layer has."""

from collections.abc import Collection, Sequence

from tf_forest_var.stages import STAGES

STAGE_OF = {key: stage for stage in STAGES for key in stage.outputs}


def check_selection(outputs: object) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    keys = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(keys, Collection) or not keys or not all(k in [*STAGE_OF] for k in keys):
        raise ValueError(f"outputs must be some of {list(STAGE_OF)}, got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, keys)))


def available(ready: Sequence[str], selected: Sequence[str] | None) -> Sequence[str]:
    """The selected keys, which must be ready, or else all that are."""
    if not ready:
        raise RuntimeError("The layer has no statistics yet. Call adapt(x, y) first.")
    for key in selected or ():
        if key not in ready:
            check_selection([key])
            raise RuntimeError(
                f"The output {key!r} needs {STAGE_OF[key].how_to_get(key)}, called after the last "
                "change to the layer's statistics."
            )
    return selected or ready
