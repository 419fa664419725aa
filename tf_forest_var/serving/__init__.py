"""Exports a layer or a model as a SavedModel."""

import json
import os
import secrets
import sys
from collections.abc import Mapping
from typing import TypeAlias

import numpy as np
import tensorflow as tf

from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.model.outputs import available
from tf_forest_var.serving import warmup
from tf_forest_var.serving.frozen import FrozenLayer, layers_in
from tf_forest_var.serving.inputs import (
    Inputs,
    blank,
    layer_inputs,
    model_inputs,
    parse_examples,
    serving_names,
)

ConcreteFunction: TypeAlias = tf.types.experimental.ConcreteFunction
_WARMUP_ROWS = (1, 32)


def _inputs_of(subject: tf.Module) -> Inputs:
    if isinstance(subject, VarianceLayer):
        available(subject.estimator.state.current().stages, subject.settings.outputs)
        return layer_inputs(subject.estimator.engine)
    if hasattr(subject, "layers") and callable(subject):
        return model_inputs(subject)
    raise TypeError(
        "layer_or_keras_model must be a ForestVariance, a LeafVariance or a Keras model, got "
        f"{type(subject).__name__}."
    )


def _named_outputs(outputs: object, path: tuple[str, ...] = ()) -> dict[str, tf.Tensor]:
    """Flattens nested outputs, joining their keys."""
    if not isinstance(outputs, Mapping | list | tuple):
        name = "_".join(path)
        return {name if name and not name[0].isdigit() else f"output_{name or 0}": outputs}
    named: dict[str, tf.Tensor] = {}
    for key, value in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
        inner = _named_outputs(value, (*path, str(key)))
        if clashes := named.keys() & inner.keys():
            raise ValueError(f"The model has two outputs that would be named {clashes.pop()!r}.")
        named |= inner
    return named


def _captured_resources(subject: tf.Module, functions: list) -> list:
    """What the graphs use of a model's other layers, and nothing that they do not use."""
    handles = {id(tensor) for function in functions for tensor in function.captured_inputs}
    owned = tf.train.TrackableView(subject).descendants()
    resources = [r for r in owned if id(getattr(r, "resource_handle", None)) in handles]
    return resources + [v for f in functions for v in f.variables if id(v.handle) in handles]


def _trace(
    subject: tf.Module, inputs: Inputs, names: dict[str, str], native: bool
) -> tuple[tf.Module, dict[str, ConcreteFunction]]:
    frozen = [FrozenLayer(layer, native) for layer in layers_in(subject)]

    def serve(tensors: dict[str, tf.Tensor]) -> dict[str, tf.Tensor]:
        for each in frozen:
            each.layer.estimator.use_in_graph(tf.compat.v1.get_default_graph(), each.predictor)
        return _named_outputs(subject(inputs.arrange(tensors), training=False))

    def serve_tensors(*tensors: tf.Tensor) -> dict[str, tf.Tensor]:
        return serve(dict(zip(inputs.specs, tensors, strict=True)))

    def serve_examples(examples: tf.Tensor) -> dict[str, tf.Tensor]:
        is_forest = isinstance(subject, VarianceLayer)
        return serve(parse_examples(examples, inputs.specs, integers_can_be_absent=is_forest))

    specs = [tf.TensorSpec(s.shape, s.dtype, names[name]) for name, s in inputs.specs.items()]
    signatures = {"serving_default": tf.function(serve_tensors).get_concrete_function(*specs)}
    if all(spec.shape[1:].is_fully_defined() for spec in specs):
        examples = tf.TensorSpec([None], tf.string, "examples")
        signatures["serving_examples"] = tf.function(serve_examples).get_concrete_function(examples)
    graph = signatures["serving_default"].graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    has_custom_ops = any(node.op.startswith("Tfv") for node in nodes)
    if not any(each.is_used for each in frozen) or (has_custom_ops and not native):
        raise ValueError(
            f"The model {subject.name!r} must hold a ForestVariance or LeafVariance among its "
            "layers, and call it outside any tf.function that was traced before."
        )
    root = tf.Module()
    root.forests = [each.resources for each in frozen if each.is_used]
    root.others = _captured_resources(subject, list(signatures.values()))
    return root, signatures


def _warmup_requests(inputs: Inputs, names: dict[str, str], signatures: dict) -> list:
    """Blank rows, so that no training data is given away."""
    requests: list = []
    for rows in _WARMUP_ROWS:
        tensors = {names[name]: blank(spec, rows) for name, spec in inputs.specs.items()}
        requests.append(("serving_default", tensors))
    if "serving_examples" in signatures and all(
        spec.dtype.is_floating or spec.dtype == tf.string for spec in inputs.specs.values()
    ):
        requests.append(("serving_examples", {"examples": np.array([b""], object)}))
    # A warm-up request that fails would keep the server from loading the model.
    return [request for request in requests if _succeeds(signatures[request[0]], request[1])]


def _succeeds(signature: ConcreteFunction, tensors: dict[str, np.ndarray]) -> bool:
    try:
        signature(*map(tf.constant, tensors.values()))
    except tf.errors.InvalidArgumentError:
        return False
    return True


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
    root, signatures = _trace(layer_or_keras_model, inputs, names, native)

    # The server ignores folders whose names are not numbers.
    draft = os.path.join(os.path.dirname(path), f".draft-{secrets.token_hex(8)}")
    try:
        tf.saved_model.save(
            root, draft, signatures, tf.saved_model.SaveOptions(experimental_custom_gradients=False)
        )
        warmup.write(draft, _warmup_requests(inputs, names, signatures))
        with tf.io.gfile.GFile(
            os.path.join(draft, "assets.extra", "input_names.json"), "w"
        ) as file:
            json.dump(names, file, indent=1)
        tf.io.gfile.rename(draft, path)
    finally:
        if tf.io.gfile.exists(draft):
            tf.io.gfile.rmtree(draft)

    for name, served in names.items():
        if name != served:
            print(
                f"The feature {name!r} is served as {served!r} in serving_default.", file=sys.stderr
            )
    return names
