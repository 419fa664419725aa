"""A table with every kind of column, and random pipelines over it."""

import lightgbm
import numpy as np
import pandas as pd
import xgboost
from sklearn import compose, ensemble, feature_selection, impute, preprocessing
from sklearn.pipeline import make_pipeline

NUMBERS, TEXT = ["sold at", "area", "rooms", "age"], ["colour", "town"]


def houses(rows=400, seed=0, towns=40):
    rng = np.random.default_rng(seed)
    x = pd.DataFrame(
        {
            "id": [f"house {seed}-{n}" for n in range(rows)],
            "sold at": 1.7e9 + rng.integers(0, 1000, rows) / 1000,
            "area": rng.lognormal(size=rows),
            "rooms": 1 + rng.binomial(6, 0.4, rows),
            "age": np.where(rng.random(rows) < 0.2, np.nan, rng.integers(1, 30, rows)),
            "colour": pd.Series(rng.choice(np.array(["rot", "grün", "青", np.nan], object), rows)),
            "town": [f"town {n}" for n in (towns * rng.random(rows) ** 2).astype(int)],
        },
    ).set_axis(np.arange(rows) * 7 + 3)
    signal = np.sin(6 * (x["sold at"] - 1.7e9)) + np.log(x["area"]) + x["rooms"] % 3
    signal += x["age"].fillna(50) / 20 + (x["colour"] == "青") + x["town"].str[5:].astype(int) % 3
    return x, np.exp((signal + 0.5 * rng.normal(size=rows)).to_numpy() / 2)


def _pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def _for_numbers(rng):
    imputer = impute.SimpleImputer(
        strategy=_pick(rng, "mean", "median", "most_frequent"),
        add_indicator=_pick(rng, True, False),
    )
    rising = _pick(
        rng,
        preprocessing.StandardScaler(),
        preprocessing.MinMaxScaler(clip=True),
        preprocessing.MaxAbsScaler(),
        preprocessing.RobustScaler(),
        preprocessing.QuantileTransformer(n_quantiles=30),
        preprocessing.FunctionTransformer(np.log1p),
        preprocessing.Binarizer(threshold=3),
        preprocessing.KBinsDiscretizer(
            4, encode=_pick(rng, "ordinal", "onehot"), strategy="uniform"
        ),
        "passthrough",
    )
    return make_pipeline(imputer, rising)


def _for_categories(rng):
    encoder = _pick(
        rng,
        preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=_pick(rng, True, False)),
        preprocessing.OneHotEncoder(handle_unknown="infrequent_if_exist", min_frequency=12),
        preprocessing.OneHotEncoder(handle_unknown="ignore", drop="first", max_categories=6),
        preprocessing.OrdinalEncoder(
            handle_unknown="use_encoded_value", unknown_value=-1, encoded_missing_value=-2
        ),
        make_pipeline(preprocessing.TargetEncoder(), preprocessing.StandardScaler()),
    )
    imputer = _pick(rng, "passthrough", impute.SimpleImputer(strategy="most_frequent"))
    return make_pipeline(imputer, encoder)


def random_pipeline(seed):
    rng = np.random.default_rng(seed)
    columns = compose.ColumnTransformer(
        [
            ("numbers", _for_numbers(rng), _pick(rng, ["age", "sold at"], [4, 1, 3])),
            ("text", _for_categories(rng), _pick(rng, TEXT, slice("colour", None))),
            ("coded", _for_categories(rng), ["rooms"]),
            ("id", "drop", "id"),
        ],
        remainder=_pick(rng, "passthrough", "drop", preprocessing.PowerTransformer("box-cox")),
    )
    selector = _pick(
        rng,
        "passthrough",
        feature_selection.VarianceThreshold(),
        feature_selection.SelectPercentile(feature_selection.f_regression, percentile=80),
    )
    model = _pick(
        rng,
        ensemble.RandomForestRegressor(5, min_samples_leaf=3, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=8, random_state=0),
        lightgbm.LGBMRegressor(n_estimators=8, min_child_samples=4, verbose=-1, n_jobs=1),
        xgboost.XGBRegressor(n_estimators=8, n_jobs=1),
    )
    return make_pipeline(columns, make_pipeline(selector, model))


def usual(model, encoder=None):
    numbers = make_pipeline(impute.SimpleImputer(), preprocessing.StandardScaler())
    encoder = encoder or preprocessing.OneHotEncoder(handle_unknown="ignore", sparse_output=False)
    return make_pipeline(
        compose.make_column_transformer((numbers, NUMBERS), (encoder, TEXT)), model
    )
