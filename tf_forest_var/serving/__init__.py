"""Exports a layer or a model as a SavedModel."""

import json
import os
import secrets
import sys

import tensorflow as tf

from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.serving import warmup
from tf_forest_var.serving.inputs import Inputs, layer_inputs, model_inputs, serving_names
from tf_forest_var.serving.signatures import Tracer

_GRAPH = "saved_model.pb"


def _inputs_of(subject: tf.Module) -> Inputs:
    if isinstance(subject, VarianceLayer):
        (model := subject.estimator.state.model).available(subject.settings.outputs)
        return layer_inputs(model)
    if hasattr(subject, "layers") and callable(subject):
        return model_inputs(subject)
    raise TypeError(
        "layer_or_keras_model must be a ForestVariance, a LeafVariance or a Keras model, got "
        f"{type(subject).__name__}."
    )


def _publish(draft: str, path: str) -> None:
    if "://" not in path:
        return tf.io.gfile.rename(draft, path)
    # An object store renames a folder file by file. A server loads nothing without the graph.
    folders = tf.io.gfile.walk(draft)
    files = [os.path.join(folder, name) for folder, _, names in folders for name in names]
    try:
        for file in sorted(files, key=lambda file: file.endswith(_GRAPH)):
            target = path + file.rpartition(os.path.basename(draft))[2]
            tf.io.gfile.makedirs(os.path.dirname(target))
            tf.io.gfile.rename(file, target)
    except BaseException:
        tf.io.gfile.rmtree(path)
        raise


def export(
    layer_or_keras_model: tf.Module, path: str | os.PathLike, *, native: bool = False
) -> dict[str, str]:
    """Writes a SavedModel, whole or not at all.

    Args:
        layer_or_keras_model: An adapted layer, or a Keras 3 or tf_keras model that calls one.
        path: A version directory that does not exist yet, such as "models/price/1".
        native: Uses the custom ops, which are much faster. A stock TF Serving cannot load them.

    Returns:
        The name that each feature has in the `serving_default` signature.

    Example:
        >>> tfv.export(layer, "models/price/1")
        {'carat': 'carat', 'cut': 'cut'}
    """
    if not isinstance(path, str | os.PathLike) or not os.fspath(path):
        raise TypeError(f"path must name a directory, got {path!r}.")
    path = os.fspath(path).rstrip("/")
    if tf.io.gfile.exists(path):
        raise FileExistsError(f"path {path!r} exists already. Export to a new version.")
    inputs = _inputs_of(layer_or_keras_model)
    names = serving_names(list(inputs.specs))
    root, signatures = Tracer(layer_or_keras_model, inputs, native).trace(names)

    # The server ignores folders whose names are not numbers.
    draft = os.path.join(os.path.dirname(path), f".draft-{secrets.token_hex(8)}")
    try:
        tf.saved_model.save(
            root, draft, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        warmup.write(draft, signatures)
        with tf.io.gfile.GFile(
            os.path.join(draft, "assets.extra", "input_names.json"), "w"
        ) as file:
            json.dump(names, file, indent=1)
        _publish(draft, path)
    finally:
        if tf.io.gfile.exists(draft):
            tf.io.gfile.rmtree(draft)

    for name, served in names.items():
        if name != served:
            print(
                f"The feature {name!r} is served as {served!r} in serving_default.", file=sys.stderr
            )
    return names
