"""Carries what the trees need back through each kind of step, to the step's own input."""

from typing import NoReturn

import numpy as np
import pandas as pd
from sklearn import base, compose, feature_selection, impute, pipeline, preprocessing

from tf_forest_var.sources.dtypes import Table
from tf_forest_var.sources.overrides import overrides
from tf_forest_var.sources.scikit_learn.pipelines import discrete, monotone
from tf_forest_var.sources.scikit_learn.pipelines.needs import UNUSED, Needs, constant, moved
from tf_forest_var.sources.scikit_learn.unwrapping import thawed

type Step = base.BaseEstimator  # Or "passthrough", "drop" or None.
_ENCODERS = (preprocessing.OneHotEncoder, preprocessing.OrdinalEncoder, preprocessing.TargetEncoder)


def _refuse(step: Step) -> NoReturn:
    raise ValueError(
        f"model has the step {step!r}, which the layer cannot reproduce. Pass only the steps after "
        "it as the model, such as model[-1], and give the layer the output of the earlier steps, "
        "such as model[:-1].transform(x)."
    )


def is_identity(step: Step) -> bool:
    if _is(step, preprocessing.FunctionTransformer):
        return step.func is None
    return step is None or step == "passthrough"


def _is(step: Step, kinds: type | tuple[type, ...]) -> bool:
    """A subclass with a transform of its own could do anything."""
    return isinstance(step, kinds) and not overrides(step, "transform")


def _columns_of(places: pd.Series, chosen: object) -> np.ndarray:
    """The places of the columns that one of a ColumnTransformer's parts was given."""
    is_slice = isinstance(chosen, slice)
    keys = (
        [chosen.start, chosen.stop]
        if isinstance(chosen, slice)
        else np.ravel(np.array(chosen, object))
    )
    by_name = any(isinstance(key, str) for key in keys)
    return (places.loc if by_name else places.iloc)[chosen if is_slice else list(keys)].to_numpy()


def _through_columns(step: compose.ColumnTransformer, needs: Needs, example: Table | None) -> Needs:
    places = pd.Series(range(step.n_features_in_), getattr(step, "feature_names_in_", None))
    order = np.argsort(read := [function.column for _, function in needs], kind="stable")
    rising = np.array(read, int)[order]
    pulled: Needs = []
    for name, part, chosen in step.transformers_:
        outputs, columns = step.output_indices_[name], _columns_of(places, chosen)
        if part == "drop" or not len(columns):
            continue
        inside = np.sort(order[slice(*rising.searchsorted([outputs.start, outputs.stop]))])
        own = moved([needs[at] for at in inside], range(-outputs.start, outputs.stop))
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


def _through_function(step: Step, needs: Needs, example: Table | None) -> Needs:
    """A function of NumPy's computes each column of a DataFrame in that column's own type."""
    output = None if example is None else step.transform(example)
    is_frame = isinstance(example, pd.DataFrame) and isinstance(output, pd.DataFrame)
    dtypes = output.dtypes if is_frame else [_arithmetic(output)] * step.n_features_in_  # type: ignore[union-attr]
    kinds = [np.dtype(getattr(dtype, "numpy_dtype", dtype)).type for dtype in dtypes]
    pulled = list(needs)
    for kind in set(kinds):
        places = [at for at, (_, function) in enumerate(needs) if kinds[function.column] is kind]
        own = monotone.pulled_back(step, [needs[at] for at in places], len(kinds), kind)
        for at, need in zip(places, own, strict=True):
            pulled[at] = need
    return pulled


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
    if _is(step, pipeline.Pipeline):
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
    if is_rising and step.func in monotone.FUNCTIONS:
        return _through_function(step, needs, example)
    if _is(step, monotone.TRANSFORMERS):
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


def has_function(steps: pipeline.Pipeline) -> bool:
    parts = steps.get_params().values()
    return any(isinstance(p, preprocessing.FunctionTransformer) and p.func for p in parts)


def keeps_absent_cells(steps: pipeline.Pipeline) -> bool:
    """Scalers and selectors pass a sparse matrix on as it is."""
    kinds = (*monotone.TRANSFORMERS, feature_selection.SelectorMixin)
    return all(is_identity(step) or isinstance(thawed(step), kinds) for _, step in steps.steps)
