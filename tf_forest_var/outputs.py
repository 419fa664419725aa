"""Computes a layer's outputs from its tables, whichever way its rows are routed."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

import tensorflow as tf

from tf_forest_var import calibration, jackknife
from tf_forest_var.routing import Routing, finished

EXACT = ("mean", "within_variance", "between_variance", "variance")
CALIBRATED = ("calibrated_mean", "calibrated_variance", "lower", "upper")
OUTPUTS_BY_STAGE = {
    "adapt": EXACT,
    "two_tree": ("approx_within_variance", "approx_variance"),
    "jackknife": ("sampling_variance",),
    "calibrate": CALIBRATED,
}
STAGE_OF = {key: stage for stage, keys in OUTPUTS_BY_STAGE.items() for key in keys}
_CALL_FOR = {
    "adapt": "adapt(x, y)",
    "two_tree": "adapt(x, y, two_tree=True)",
    "jackknife": "adapt(x, y, jackknife=True)",
    "calibrate": "calibrate(x, y)",
}


def check_selection(outputs: Any) -> tuple[str, ...] | None:
    if outputs is None:
        return None
    keys = (outputs,) if isinstance(outputs, str) else outputs
    if not isinstance(keys, Collection) or not keys or not all(k in [*STAGE_OF] for k in keys):
        raise ValueError(f"outputs must be some of {list(STAGE_OF)}, got {outputs!r}.")
    return tuple(dict.fromkeys(map(str, keys)))


def available(stages: Collection[str], selected: Sequence[str] | None) -> Sequence[str]:
    if "adapt" not in stages:
        raise RuntimeError("The layer has no statistics yet. Call adapt(x, y) first.")
    for key in selected or ():
        if STAGE_OF[key] not in stages:
            raise RuntimeError(
                f"The output {key!r} needs {_CALL_FOR[STAGE_OF[key]]}, called after the last "
                "change to the layer's statistics."
            )
    return selected or [key for key, stage in STAGE_OF.items() if stage in stages]


def compute(
    routing: Routing,
    x: tf.Tensor,
    table: Callable[[str], tf.Tensor],
    keys: Sequence[str],
    targets: int,
    dtype: str,
) -> dict[str, tf.Tensor]:
    """Does only the work that `keys` need. `table` gives a table by name."""
    stages = {STAGE_OF[key] for key in keys}
    if stages == {"adapt"} and dtype in ("float32", "float64"):
        # The usual case is one op, with no cast or reshape after it.
        exact = routing.summarise(x, table("leaf_table"), targets, dtype)
        return {key: getattr(exact, key) for key in keys}

    results: dict[str, Any] = {}
    if list(keys) != ["approx_within_variance"]:
        leaf_table = table("calibration_table" if "calibrate" in stages else "leaf_table")
        summary = routing.summarise(x, leaf_table, targets, tf.float64)
        between = tf.reshape(summary.between_variance, [-1, targets])
        results |= summary._asdict()
    if "calibrate" in stages:
        calibrated = calibration.outputs(summary, table("calibration_curves"), targets)
        results |= zip(CALIBRATED, calibrated, strict=True)
    if "two_tree" in stages:
        results["approx_within_variance"] = within = routing.two_tree(x, table)
        if "approx_variance" in keys:
            results["approx_variance"] = between + tf.nn.relu(within)
    if "jackknife" in stages:
        raw = jackknife.raw_estimate(routing, x, leaf_table, targets, table("jackknife_matrix"))
        prior = table("jackknife_prior")
        results["sampling_variance"] = jackknife.sampling_variance(
            raw, between, prior, routing.num_trees
        )
    return {key: finished(results[key], targets, dtype) for key in keys}
