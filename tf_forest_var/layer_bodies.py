"""The layers' one definition. Keras 3 and tf_keras each add their own base class."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from tf_forest_var import checks, distribute, storage
from tf_forest_var.estimator import Estimator
from tf_forest_var.imported import ImportedForest, import_forest
from tf_forest_var.outputs import available, check_selection
from tf_forest_var.routing import ForestRouting, LeafRouting, Routing
from tf_forest_var.state import FORMAT_VERSION, STORED


@dataclasses.dataclass(frozen=True)
class Settings:
    ddof: float
    shrinkage: float
    outputs: tuple[str, ...] | None
    dtype: str | None

    @classmethod
    def checked(cls, ddof: Any, shrinkage: Any, outputs: Any, dtype: Any) -> "Settings":
        floats = (tf.float64, tf.float32, tf.float16, tf.bfloat16)
        name = next((kind.name for kind in floats if dtype is not None and kind == dtype), None)
        if dtype is not None and name is None:
            raise ValueError(f"dtype must be a floating-point type, got {dtype!r}.")
        return cls(
            checks.finite_number("ddof", ddof),
            checks.finite_number("shrinkage", shrinkage, at_least=0),
            check_selection(outputs),
            name,
        )


class Tracked(tf.Module):
    """Shows the variables and lookup tables to checkpoints and SavedModels."""

    def __init__(self, estimator: Estimator) -> None:
        super().__init__()
        self.header = estimator.state.header
        self.tables = dict(estimator.state.variables)
        self.routing = list(estimator.routing.resources)


def _is_keras_tensor(inputs: Any) -> bool:
    values = inputs.values() if isinstance(inputs, dict) else [inputs]
    return any(type(value).__name__.endswith("KerasTensor") for value in values)


class VarianceLayer:
    """What ForestVariance and LeafVariance share."""

    def __init__(
        self,
        routing: Routing,
        forest: ImportedForest | None,
        settings: Settings,
        default_dtype: str,
        **kwargs: Any,
    ) -> None:
        settings = dataclasses.replace(settings, dtype=settings.dtype or default_dtype)
        # With its own dtype and no autocast, no mixed-precision policy can touch the inputs.
        base: Any = super()
        base.__init__(dtype=settings.dtype, autocast=False, **kwargs)
        self.supports_jit = False  # XLA cannot compile the ops.
        self.built = True
        self.settings = settings
        self.estimator = Estimator(routing, forest, settings.ddof, settings.shrinkage)
        self.tracked = Tracked(self.estimator)
        self._home = distribute.Home()

    def adapt(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        in_bag: bool = False,
        two_tree: bool = False,
        jackknife: bool = False,
        verbose: Any = "auto",
    ) -> None:
        """Replaces the statistics with the leaf moments of these rows.

        Args:
            x: Inputs as the layer takes them, or a `tf.data.Dataset` of `(x, y[, weight])`.
            y: `[rows]` or `[rows, targets]`.
            sample_weight: `[rows]`. A row counts as often as its weight.
            in_bag: `x` is the training set in its order, and each tree sees its own draws.
            two_tree: Also trains the second trees, for the `approx_*` outputs.
            jackknife: `x` is the training set in its order. Adds `sampling_variance`.
            verbose: 1 shows a progress bar, and "auto" does so on a terminal.
        """
        options = {"in_bag": in_bag, "two_tree": two_tree, "jackknife": jackknife}
        with checks.value_errors():
            self.estimator.adapt(x, y, sample_weight, options, verbose, self._home.workers())

    def update(
        self, x: Any, y: Any = None, sample_weight: Any = None, *, verbose: Any = "auto"
    ) -> None:
        """Adds rows. Second trees, jackknife and calibration are dropped, being out of date."""
        with checks.value_errors():
            self.estimator.update(x, y, sample_weight, verbose, self._home.workers())

    def merge(self, other: "VarianceLayer") -> None:
        """Adds the rows that another layer of the same forest has seen, as `update` would."""
        if not isinstance(other, VarianceLayer):
            raise TypeError(f"other must be a layer like this one, got {type(other).__name__}.")
        self.estimator.merge(other.estimator)

    def calibrate(
        self, x: Any, y: Any = None, *, coverage: float = 0.9, sample_weight: Any = None
    ) -> None:
        """Adds `calibrated_mean`, `calibrated_variance`, `lower` and `upper`.

        Args:
            x: The training set in its order, for out-of-bag residuals, or held-out rows.
            y: `[rows]` or `[rows, targets]`.
            coverage: How often `y` is to lie from `lower` to `upper`.
            sample_weight: The weights that the forest was trained with, to recover its bags.
        """
        with checks.value_errors():
            self.estimator.calibrate(x, y, sample_weight, coverage, self._home.workers())

    @tf.autograph.experimental.do_not_convert
    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> dict[str, Any]:
        if _is_keras_tensor(inputs):
            # A Keras model matches outputs by position, so its keys must never change. It keeps
            # and saves this argument, and passes it to every later call.
            keys = available(self.estimator.state.current().stages, self.settings.outputs)
            base: Any = super()
            return base.__call__(inputs, *args, **{"keys": " ".join(keys)} | kwargs)
        # Keras would convert the inputs first, and cannot do so for DataFrames or empty cells.
        with checks.value_errors():
            return self.call(inputs, keys=kwargs.get("keys"))

    @tf.autograph.experimental.do_not_convert
    def call(self, inputs: Any, training: Any = None, keys: str | None = None) -> dict[str, Any]:
        selected = keys.split() if keys else self.settings.outputs
        return self.estimator.predict(inputs, selected, str(self.settings.dtype))

    def get_weights(self) -> list[np.ndarray]:
        arrays = self.estimator.state.as_arrays()
        return [np.array(arrays.get(name, [])) for name in ("header", *STORED)]

    def set_weights(self, weights: list[np.ndarray]) -> None:
        if len(weights) != len(STORED) + 1:
            raise ValueError(f"weights must be {len(STORED) + 1} arrays, got {len(weights)}.")
        self.load_own_variables(dict(zip(("header", *STORED), weights, strict=True)))

    def save_own_variables(self, store: Any) -> None:
        for name, array in self.estimator.state.as_arrays().items():
            store[name] = array

    def load_own_variables(self, store: Any) -> None:
        names = store.keys()
        self.estimator.state.load({name: np.array(store[name]) for name in names})

    def _stored_routing(self) -> dict[str, np.ndarray]:
        return {}

    def get_config(self) -> dict[str, Any]:
        """Holds the whole layer, so that `from_config` needs neither weights nor the source."""
        layer: Any = self
        config = {"name": layer.name, "trainable": layer.trainable, **vars(self.settings)}
        config["outputs"] = self.settings.outputs and list(self.settings.outputs)
        state = storage.to_text(self._stored_routing() | self.estimator.state.as_arrays())
        return config | {"format_version": FORMAT_VERSION, "state": state}

    @classmethod
    def _from_stored(cls, arrays: dict[str, np.ndarray], config: dict[str, Any]) -> Any:
        raise NotImplementedError

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Any:
        config = dict(config)
        storage.check_version(config.pop("format_version", None))
        arrays = storage.from_text(config.pop("state", None))
        layer = cls._from_stored(arrays, config)
        layer.estimator.state.load(arrays)
        return layer


class ForestVarianceBody(VarianceLayer):
    """Gives a trained regression forest's prediction, with its variance.

    variance(x) = mean over trees of Var(y | leaf(x)) + variance over trees of prediction(x)

    Args:
        model: A YDF, TF-DF or scikit-learn regression forest, or a saved TF-DF directory.
        learner: The YDF learner that trained it, whose settings the model does not keep.
        ddof: A leaf's variance is its sum of squared deviations over (weight − ddof).
        shrinkage: Pulls each leaf's variance toward its tree's pooled one, by this many rows.
        outputs: The keys to compute. By default, all that are available.
        dtype: Of the outputs. By default, that of the model's own predictions.
    """

    def __init__(
        self,
        model: Any,
        *,
        learner: Any = None,
        ddof: float = 0,
        shrinkage: float = 0.0,
        outputs: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        settings = Settings.checked(ddof, shrinkage, outputs, dtype)
        if isinstance(model, ForestRouting):
            super().__init__(model, None, settings, "float64", **kwargs)
        else:
            forest = import_forest(model, learner)
            super().__init__(forest.routing, forest, settings, forest.source.dtype, **kwargs)

    def _stored_routing(self) -> dict[str, np.ndarray]:
        assert isinstance(self.estimator.routing, ForestRouting)
        return storage.forest_arrays(self.estimator.routing)

    @classmethod
    def _from_stored(cls, arrays: dict[str, np.ndarray], config: dict[str, Any]) -> Any:
        return cls(storage.take_forest(arrays), **config)


class LeafVarianceBody(VarianceLayer):
    """The same outputs from leaf indices `[batch, trees]` of any forest.

    A tree's prediction is its leaf's mean, or its overall mean for a leaf that no row reached.

    Args:
        num_leaves: One number for all trees, or one per tree.
        ddof, shrinkage, outputs: As for `ForestVariance`.
        dtype: Of the outputs, float32 by default.
    """

    def __init__(
        self,
        num_leaves: Any,
        *,
        ddof: float = 0,
        shrinkage: float = 0.0,
        outputs: Any = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        settings = Settings.checked(ddof, shrinkage, outputs, dtype)
        super().__init__(LeafRouting(num_leaves), None, settings, "float32", **kwargs)

    def get_config(self) -> dict[str, Any]:
        routing = self.estimator.given_routing
        assert isinstance(routing, LeafRouting)
        return super().get_config() | {"num_leaves": routing.leaves_per_tree.tolist()}

    @classmethod
    def _from_stored(cls, arrays: dict[str, np.ndarray], config: dict[str, Any]) -> Any:
        return cls(**config)
