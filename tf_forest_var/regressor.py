"""A scikit-learn regressor that has error bars."""

import warnings
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from forest_var import Predictor
from forest_var.types import Features, Values
from tf_forest_var.data.by_columns import By
from tf_forest_var.data.rows import Labelled
from tf_forest_var.fitting.calibrate import TooFewRows
from tf_forest_var.fitting.options import Bounds, Options
from tf_forest_var.fitting.residuals.folds import Folds
from tf_forest_var.layers import ForestVariance
from tf_forest_var.util.extras import import_extra
from tf_forest_var.util.progress import Verbose

import_extra("sklearn", "sklearn")

from sklearn import base, get_config, pipeline, utils  # noqa: E402
from sklearn.utils.validation import check_is_fitted  # noqa: E402

if TYPE_CHECKING:
    from sklearn.utils import Tags


def _weight_parameter(estimator: base.BaseEstimator) -> str:
    """The name under which its fit hands weights to the trees."""
    if isinstance(estimator, pipeline.Pipeline) and not get_config()["enable_metadata_routing"]:
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_parameter(last)}"
    inner = getattr(estimator, "regressor", None)
    inner = estimator.estimator if type(estimator).__name__.endswith("SearchCV") else inner
    return "sample_weight" if inner is None else _weight_parameter(inner)


class UncertaintyRegressor(base.RegressorMixin, base.MetaEstimatorMixin, base.BaseEstimator):
    """Fits a tree model, and calibrates its prediction intervals on the same rows.

    Args:
        estimator: Any scikit-learn estimator that `ForestVariance` takes once it is fitted.
        coverage: Of `predict_interval`, unless that is given another.
        random_state: Replaces each `random_state` inside `estimator`, unless it is None.
        cv, by, bounds, verbose: As for `calibrate`.

    Attributes:
        estimator_: The fitted clone of `estimator`.
        layer_: Its calibrated `ForestVariance`, for `tfv.export` and `tfv.evaluate`.

    Example:
        >>> model = tfv.UncertaintyRegressor(LGBMRegressor()).fit(x, y)
        >>> mean, deviation = model.predict(x_new, return_std=True)
    """

    # With metadata routing on, these let searches pass both on to `fit`.
    __metadata_request__fit: ClassVar = {"sample_weight": None, "groups": None}
    by: By = None  # Pickles of release 0.2.0 do not have it.

    def __init__(
        self,
        estimator: base.BaseEstimator,
        *,
        coverage: float = 0.9,
        cv: Folds | None = None,
        by: By = None,
        bounds: Bounds = "auto",
        random_state: int | None = None,
        verbose: Verbose = "auto",
    ) -> None:
        self.estimator = estimator
        self.coverage = coverage
        self.cv = cv
        self.by = by
        self.bounds = bounds
        self.random_state = random_state
        self.verbose = verbose

    def fit(self, X: Features, y: Values, **arguments: Values) -> "UncertaintyRegressor":
        """Fits, adapts and calibrates. With too few rows for intervals it warns, and only predicts.

        Args:
            X, y: The training set.
            **arguments: `sample_weight` and `groups`, as for `calibrate`, and any others for the
                estimator's own `fit`.

        Returns:
            This regressor.
        """
        groups, name = arguments.pop("groups", None), _weight_parameter(self.estimator)
        weights = arguments.pop("sample_weight", arguments.get(name))
        arguments |= {} if weights is None else {name: weights}
        if groups is not None and type(self.estimator).__name__.endswith("SearchCV"):
            arguments["groups"] = groups
        estimator = base.clone(self.estimator)
        if self.random_state is not None:
            seeds = [key for key in estimator.get_params() if key.split("__")[-1] == "random_state"]
            estimator.set_params(**dict.fromkeys(seeds, self.random_state))
        estimator.fit(X, y, **arguments)
        layer = ForestVariance(estimator, dtype="float64")
        # Refits cannot have any further arguments of fit, so then they must be checked.
        examples = Labelled(X, y, weights, is_training_set=arguments.keys() <= {name, "groups"})
        options = Options(
            self.coverage, False, self.cv, groups, None, self.bounds, None, self.verbose, self.by
        )
        try:
            layer.estimator.adapt(examples, {}, self.verbose)
            layer.estimator.calibrate(examples, options)
        except TooFewRows as error:
            warnings.warn(f"The model will have no error bars. {error}", stacklevel=2)
        self.estimator_, self.layer_ = estimator, layer
        return self

    @property
    def n_features_in_(self) -> int:
        return self.estimator_.n_features_in_

    @property
    def feature_names_in_(self) -> np.ndarray:
        return self.estimator_.feature_names_in_

    def _predictor(self) -> Predictor:
        check_is_fitted(self)
        if self.layer_.calibration is None:
            raise ValueError(
                f"The model was fitted on too few rows for coverage={self.coverage}, so it has no "
                "error bars. Fit it on more rows, or lower the coverage."
            )
        return self.layer_.predictor

    def predict(
        self, X: Features, return_std: bool = False
    ) -> np.ndarray | tuple[np.ndarray, np.ndarray]:
        """The estimator's own prediction, and on request y's root mean square distance from it.

        That is the calibrated standard deviation, together with any bias of the estimator.
        """
        check_is_fitted(self)
        mean = self.estimator_.predict(X)
        if not return_std:
            return mean
        outputs, keys = self._predictor()(X), ("calibrated_mean", "calibrated_variance")
        centre, variance = (outputs[key].reshape(mean.shape) for key in keys)
        return mean, np.sqrt(variance + (centre - mean) ** 2)

    def predict_interval(self, X: Features, coverage: float | None = None) -> np.ndarray:
        """The prediction interval, as `[rows, 2]`. Several targets add a last axis."""
        level = self.coverage if coverage is None else coverage
        return np.stack(self._predictor().distribution(X).interval(level), axis=1)

    def predict_quantiles(self, X: Features, levels: float | Sequence[float]) -> np.ndarray:
        """The quantiles of y, as `[rows, levels]`, or `[rows]` for a single number."""
        return self._predictor().distribution(X).quantile(levels)

    def __sklearn_tags__(self) -> "Tags":
        tags, inner = super().__sklearn_tags__(), utils.get_tags(self.estimator)
        tags.input_tags, tags.target_tags = inner.input_tags, inner.target_tags
        tags.no_validation = inner.no_validation
        return tags
