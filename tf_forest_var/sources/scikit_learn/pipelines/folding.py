"""Carries what the trees need back through each kind of step, to the step's own input."""

from typing import NoReturn, TypeAlias

import numpy as np
import pandas as pd
from sklearn import base, compose, feature_selection, impute, pipeline, preprocessing

from tf_forest_var.sources.base import Table
from tf_forest_var.sources.scikit_learn.pipelines import discrete, monotone
from tf_forest_var.sources.scikit_learn.pipelines.needs import UNUSED, Needs, constant, moved
from tf_forest_var.sources.scikit_learn.unwrapping import thawed

Step: TypeAlias = base.BaseEstimator  # Or "passthrough", "drop" or None.
# Narrow floats, and the types that do not widen them.
NARROW = [np.float32, np.float16, np.int16, np.uint16, np.int8, np.uint8, np.bool_]
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)


def _refuse(step: Step) -> NoReturn:
    raise ValueError(
        f"model has the step {step!r}, which cannot be folded into its trees. Pass the steps after "
        "it as the model, such as model[-1], and give the layer the output of the others, such as "
        "model[:-1].transform(x)."
    )


def is_identity(step: Step) -> bool:
    if isinstance(step, preprocessing.FunctionTransformer):
        return step.func is None
    return step is None or step == "passthrough"


def _is(step: Step, kinds: type | tuple[type, ...]) -> bool:
    """A subclass with a transform of its own could do anything."""
    return getattr(type(step), "transform", type).__module__.startswith("sklearn.") and isinstance(
        step, kinds
    )


def _columns_of(step: compose.ColumnTransformer, chosen: object) -> np.ndarray:
    """The places of the columns that one of its transformers was given."""
    places = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    is_slice = isinstance(chosen, slice)
    keys = (
        [chosen.start, chosen.stop]
        if isinstance(chosen, slice)
        else np.ravel(np.array(chosen, object))
    )
    by_name = any(isinstance(key, str) for key in keys)
    return (places.loc if by_name else places.iloc)[chosen if is_slice else list(keys)].to_numpy()


def _through_columns(step: compose.ColumnTransformer, needs: Needs, example: Table | None) -> Needs:
    pulled: Needs = []
    for name, part, chosen in step.transformers_:
        outputs, columns = step.output_indices_[name], _columns_of(step, chosen)
        if part == "drop" or not len(columns):
            continue
        own = [(key, f) for key, f in needs if outputs.start <= f.column < outputs.stop]
        own = moved(own, np.arange(outputs.stop) - outputs.start)
        given = example
        if example is not None:
            given = (
                example.iloc[:, columns]
                if isinstance(example, pd.DataFrame)
                else example[:, columns]
            )
        pulled += moved(pulled_back(part, own, given), columns)
    return pulled


def _arithmetic(example: Table | None) -> type:
    """A step that is given narrow floats computes in them, and rounds otherwise than in float64."""
    if example is None:
        return np.float64
    dtypes = example.dtypes if isinstance(example, pd.DataFrame) else [example.dtype]
    are_plain = all(isinstance(dtype, np.dtype) for dtype in dtypes)
    common = np.result_type(*dtypes) if are_plain else np.dtype(float)
    return common.type if common.kind == "f" else np.float64


def through_steps(steps: list[Step], needs: Needs, example: Table | None) -> Needs:
    examples = [example]
    for step in steps[:-1]:
        is_same = example is None or is_identity(step)
        examples.append(example := example if is_same else step.transform(example))
    for step, given in zip(reversed(steps), reversed(examples), strict=False):
        needs = pulled_back(step, needs, given)
    return needs


def pulled_back(step: Step, needs: Needs, example: Table | None) -> Needs:
    """`example` is a row of the step's input, if its dtypes are known."""
    if is_identity(step := thawed(step)):
        return needs
    if isinstance(step, pipeline.Pipeline):
        return through_steps([part for _, part in step.steps], needs, example)
    if _is(step, compose.ColumnTransformer):
        if step.transformer_weights:
            _refuse(f"ColumnTransformer(transformer_weights={step.transformer_weights})")
        return _through_columns(step, needs, example)
    if _is(step, _ENCODERS):
        return discrete.through_encoder(step, needs)
    if _is(step, preprocessing.KBinsDiscretizer):
        return discrete.through_bins(step, needs, _arithmetic(example))
    if _is(step, (impute.SimpleImputer, impute.MissingIndicator)):
        return discrete.through_imputer(step, needs, _arithmetic(example))
    if _is(step, feature_selection.SelectorMixin):
        read: Needs = [(UNUSED, constant(column)) for column in range(step.n_features_in_)]
        return moved(needs, step.get_support(indices=True)) + read
    is_rising = _is(step, preprocessing.FunctionTransformer) and not step.kw_args
    if _is(step, monotone.TRANSFORMERS) or (is_rising and step.func in monotone.FUNCTIONS):
        return monotone.pulled_back(step, needs, step.n_features_in_, _arithmetic(example))
    _refuse(step)


def is_sparse(step: Step, was_sparse: bool) -> bool:
    """Whether a step's output is a sparse matrix."""
    step = thawed(step)
    if isinstance(step, pipeline.Pipeline):
        for _, part in step.steps:
            was_sparse = is_sparse(part, was_sparse)
    if isinstance(step, preprocessing.KBinsDiscretizer):
        return step.encode == "onehot"
    return bool(getattr(step, "sparse_output_", getattr(step, "sparse_output", was_sparse)))


def keeps_absent_cells(steps: pipeline.Pipeline) -> bool:
    kinds = (*monotone.TRANSFORMERS, feature_selection.SelectorMixin)
    return all(is_identity(step) or isinstance(thawed(step), kinds) for _, step in steps.steps)
