"""Traces the signatures of an export."""

from collections.abc import Callable, Mapping

import tensorflow as tf

from forest_var.served.distribution import Distribution
from forest_var.types import Features
from forest_var.walk.engine import FLOAT64
from tf_forest_var.graphs.frozen import Frozen
from tf_forest_var.graphs.outputs import TensorDistribution
from tf_forest_var.keras_layers.base import VarianceLayer
from tf_forest_var.keras_layers.exporting import Export, current_export
from tf_forest_var.serving.examples import ExampleParser
from tf_forest_var.serving.inputs import Inputs, checked_shape, serving_names

type Signature = tf.types.experimental.ConcreteFunction
type Tensors = dict[str, tf.Tensor]
# By signature: its further input, its output, and what gives one from the other.
_QUESTIONS = {
    "serving_quantiles": ("levels", "quantiles", Distribution.quantile),
    "serving_cdf": ("thresholds", "cdf", Distribution.cdf),
}


def _named_outputs(outputs: object, path: tuple[str, ...] = ()) -> dict[str, tf.Tensor]:
    """Flattens nested outputs, joining their keys."""
    if not isinstance(outputs, Mapping | list | tuple):
        name, tensor = "_".join(path), tf.convert_to_tensor(outputs)
        if tensor.dtype in (tf.float16, tf.bfloat16):  # The REST API cannot write them.
            tensor = tf.cast(tensor, tf.float32)
        return {name if name and not name[0].isdigit() else f"output_{name or 0}": tensor}
    named: dict[str, tf.Tensor] = {}
    for key, value in outputs.items() if isinstance(outputs, Mapping) else enumerate(outputs):
        inner = _named_outputs(value, (*path, str(key)))
        if clashes := named.keys() & inner.keys():
            raise ValueError(f"The model has two outputs that would be named {clashes.pop()!r}.")
        named |= inner
    return named


def _captured_resources(subject: tf.Module, functions: list[Signature]) -> list:
    """What the graphs use of a model's other layers, and nothing that they do not use."""
    handles = {id(tensor) for function in functions for tensor in function.captured_inputs}
    owned = tf.train.TrackableView(subject).descendants()
    resources = [r for r in owned if id(getattr(r, "resource_handle", None)) in handles]
    return resources + [v for f in functions for v in f.variables if id(v.handle) in handles]


def _has_custom_ops(signature: Signature) -> bool:
    graph = signature.graph.as_graph_def()
    nodes = [*graph.node, *(node for f in graph.library.function for node in f.node_def)]
    return any(node.op.startswith("Tfv") for node in nodes)


class Tracer:
    def __init__(self, subject: tf.Module, inputs: Inputs, native: bool) -> None:
        self._subject, self._inputs, self._native = subject, inputs, native
        self._export = Export(native)
        # In the latest trace, each call of a layer with a distribution, unless in an inner graph.
        self._calls: list[tuple[Frozen, Features] | None] = []

    def _run(self, tensors: Tensors) -> Tensors:
        self._export.calls.clear()
        with_export = current_export.set(self._export)
        try:
            outputs = self._subject(self._inputs.arrange(tensors), training=False)
        finally:
            current_export.reset(with_export)
        self._calls = [
            (frozen, x) if graph is tf.compat.v1.get_default_graph() else None
            for frozen, x, graph in self._export.calls
            if frozen.model.calibration and frozen.model.calibration.has_distribution
        ]
        return _named_outputs(outputs)

    def _of_features(
        self, names: Mapping[str, str], answer: Callable[..., Tensors], *more: tf.TensorSpec
    ) -> Signature:
        specs = [tf.TensorSpec(s.shape, s.dtype, names[n]) for n, s in self._inputs.specs.items()]

        def serve(*tensors: tf.Tensor) -> Tensors:
            checked = list(map(checked_shape, tensors, [*specs, *more]))
            features = dict(zip(self._inputs.specs, checked, strict=False))
            return answer(features, *checked[len(specs) :])

        return tf.function(serve, autograph=False).get_concrete_function(*specs, *more)

    def _question(
        self, names: Mapping[str, str], given: str, result: str, ask: Callable
    ) -> Signature:
        def answer(features: Tensors, points: tf.Tensor) -> Tensors:
            self._run(features)
            ((frozen, x),) = filter(None, self._calls)
            return {result: ask(TensorDistribution(frozen.outputs(), x, FLOAT64), points)}

        # A feature that has the further input's name gives way, in this signature only.
        renamed = serving_names(list(names.values()), reserved=given)
        spec = tf.TensorSpec([None, None], tf.float64, given)
        return self._of_features({n: renamed[served] for n, served in names.items()}, answer, spec)

    def trace(self, names: Mapping[str, str]) -> tuple[tf.Module, dict[str, Signature]]:
        """Returns the object to save, and its signatures."""
        root, signatures = tf.Module(), {"serving_default": self._of_features(names, self._run)}
        used = self._export.frozen.values()
        if not used or (not self._native and _has_custom_ops(signatures["serving_default"])):
            raise ValueError(
                f"The model {self._subject.name!r} must hold a ForestVariance or LeafVariance "
                "among its layers, and call it outside any tf.function that was traced before."
            )
        only = self._calls[0] if len(self._calls) == 1 else None
        if only and only[0].is_calibrated:
            signatures |= {key: self._question(names, *parts) for key, parts in _QUESTIONS.items()}
        if all(spec.shape[1:].is_fully_defined() for spec in self._inputs.specs.values()):
            is_layer = isinstance(self._subject, VarianceLayer)
            root.parser = parser = ExampleParser(self._inputs.specs, names, is_layer)
            serve = tf.function(lambda examples: self._run(parser(examples)), autograph=False)
            spec = tf.TensorSpec([None], tf.string, "examples")
            signatures["serving_examples"] = serve.get_concrete_function(spec)
        root.forests = [frozen.resources for frozen in used]
        root.others = _captured_resources(self._subject, list(signatures.values()))
        return root, signatures
