"""Untrained copies of a pipeline's steps, for cross-validation."""

from sklearn import base, compose, feature_selection, pipeline, preprocessing

from tf_forest_var.sources.scikit_learn.pipelines.folding import Step
from tf_forest_var.sources.scikit_learn.unwrapping import thawed


def learns_from_y(step: Step) -> bool:
    is_selector = isinstance(step, feature_selection.SelectorMixin)
    if is_selector or isinstance(step, preprocessing.TargetEncoder):
        return not isinstance(step, feature_selection.VarianceThreshold)
    parts = getattr(step, "steps", None) or getattr(step, "transformers_", ())
    return any(learns_from_y(thawed(part[1])) for part in parts)


def untrained_steps(
    steps: list[Step], keeps_columns: bool = True, is_first: bool = False
) -> list[tuple[str, Step]]:
    copies = []
    for number, step in enumerate(map(thawed, steps)):
        copies.append((str(number), _untrained(step, keeps_columns, is_first and not number)))
        keeps_columns &= not isinstance(step, feature_selection.SelectorMixin)
    return copies


def _untrained(step: Step, keeps_columns: bool, is_first: bool = False) -> Step:
    """Encoders keep all their categories, since later steps may count on their columns."""
    if isinstance(step, pipeline.Pipeline):
        parts = [part for _, part in step.steps]
        return pipeline.Pipeline(untrained_steps(parts, keeps_columns, is_first))
    if not isinstance(step, base.BaseEstimator):
        return step
    copy = base.clone(step)
    if isinstance(step, compose.ColumnTransformer):
        if is_first:  # Selectors by dtype must pick the same columns from any container.
            chosen = {name: columns for name, _, columns in step.transformers_}
            copy.transformers = [(name, part, chosen[name]) for name, part, _ in copy.transformers]
        for name, part, _ in step.transformers_:
            if not isinstance(part, preprocessing.FunctionTransformer):
                copy.set_params(**{name: _untrained(thawed(part), keeps_columns)})
    if isinstance(step, preprocessing.OneHotEncoder | preprocessing.OrdinalEncoder):
        if keeps_columns and hasattr(step, "categories_"):
            copy.set_params(categories=step.categories_)
        if step.handle_unknown == "error" and isinstance(step, preprocessing.OneHotEncoder):
            copy.set_params(handle_unknown="ignore")
        elif step.handle_unknown == "error":
            copy.set_params(handle_unknown="use_encoded_value", unknown_value=-1)
    return copy
