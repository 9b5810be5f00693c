"""Train XGBoost and LightGBM from an objective's fitted starting score, with its metric."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import expit

from symgd.errors import SymgdError, import_extra
from symgd.libraries import libraries_of

# Left on, it drops each feature that has too few rows for a split, which may be all of them.
_PRE_FILTER = "feature_pre_filter"


def library_of(value: Any) -> str | None:
    """ "xgboost" or "lightgbm" for one of their objects."""
    return next((root for root in libraries_of(value) if root in ("xgboost", "lightgbm")), None)


def fit_xgboost(objective: Any, model: Any, X: Any, y: Any, options: dict[str, Any]) -> Any:
    """Fit an estimator, keeping any start or metric of its own."""
    model.set_params(objective=objective)
    if model.eval_metric is None:
        model.set_params(eval_metric=objective.metric, disable_default_eval_metric=True)
    if model.base_score is None and _lacks(options, "base_margin", "xgb_model"):
        start = objective.start(y, options["sample_weight"])
        # A classifier takes its start as a probability.
        model.set_params(base_score=float(expit(start)) if _classifies(model) else start)
    return model.fit(X, y, **options)


def train_xgboost(
    objective: Any, params: dict[str, Any], data: Any, options: dict[str, Any]
) -> Any:
    """As `xgboost.train`."""
    if (
        _lacks(params, "base_score")
        and _lacks(options, "xgb_model")
        and not data.get_base_margin().size
    ):
        params["base_score"] = objective.start(data.get_label(), weights_of(data))
    params.setdefault("disable_default_eval_metric", "eval_metric" not in params)
    options.setdefault("custom_metric", objective.metric)
    return import_extra("xgboost", "xgboost").train(params, data, obj=objective, **options)


@contextlib.contextmanager
def _needing_a_feature() -> Iterator[None]:
    """With a custom objective, LightGBM fails an assertion once it has dropped every feature."""
    try:
        yield
    except import_extra("lightgbm", "lightgbm").basic.LightGBMError as error:
        if "num_features()" not in str(error):
            raise
        raise SymgdError(
            "LightGBM has no feature that it can split: each is constant, or there are too few "
            "rows. Give more rows, or lower min_data_in_leaf and min_data_in_bin."
        ) from None


@_needing_a_feature()
def fit_lightgbm(objective: Any, model: Any, X: Any, y: Any, options: dict[str, Any]) -> Any:
    """Fit an estimator, keeping any start or metric of its own."""
    params = model.get_params()
    model.set_params(objective=objective, metric=params.get("metric", "None"))
    model.set_params(**{_PRE_FILTER: params.get(_PRE_FILTER, False)})
    options.setdefault("eval_metric", objective.lightgbm_metric)
    if not (_lacks(options, "init_score", "init_model") and _wants_start(params)):
        return model.fit(X, y, **options)
    labels = np.unique(y, return_inverse=True)[1] if _classifies(model) else y
    start = objective.start(labels, _with_class_weights(model, y, options["sample_weight"]))
    options["init_score"] = np.full(len(y), start)
    if targets := _held_out_targets(options):
        options["eval_init_score"] = [np.full(len(target), start) for target in targets]
    _add_to_first_tree(model.fit(X, y, **options).booster_, start)
    return model


@_needing_a_feature()
def train_lightgbm(
    objective: Any, params: dict[str, Any], data: Any, options: dict[str, Any]
) -> Any:
    """As `lightgbm.train`."""
    lightgbm = import_extra("lightgbm", "lightgbm")
    params = {"metric": "None", **params, "objective": objective}
    options.setdefault("feval", objective.metric)
    if getattr(data, "_handle", None) is None:  # one that is built has been filtered already
        params.setdefault(_PRE_FILTER, (data.params or {}).get(_PRE_FILTER, False))
    if data.label is None:  # a file or a subset, which has its labels once it is built
        data.construct()
    if not (data.init_score is None and _lacks(options, "init_model") and _wants_start(params)):
        return lightgbm.train(params, data, **options)
    start = objective.start(data.label, data.weight)
    held_out = options.get("valid_sets") or []
    with _starting_at([data, *([held_out] if library_of(held_out) else held_out)], start):
        booster = lightgbm.train(params, data, **options)
    _add_to_first_tree(booster, start)
    return booster


def weights_of(data: Any) -> np.ndarray | None:
    """The weights of a DMatrix or of a built Dataset."""
    weights = data.get_weight()
    return weights if weights is not None and len(weights) else None


def _lacks(settings: dict[str, Any], *names: str) -> bool:
    return all(settings.get(name) is None for name in names)


def _classifies(model: Any) -> bool:
    return hasattr(model, "predict_proba")


def _wants_start(params: dict[str, Any]) -> bool:
    wanted = bool(params.get("boost_from_average", True))
    if wanted and (params.get("linear_tree") or params.get("linear_trees")):
        raise SymgdError(
            "A starting score cannot be stored in linear trees. Set boost_from_average=False."
        )
    return wanted


def _with_class_weights(model: Any, y: Any, weights: Any) -> Any:
    if model.class_weight is None:
        return weights
    from sklearn.utils.class_weight import compute_sample_weight

    return compute_sample_weight(model.class_weight, y) * (1 if weights is None else weights)


def _held_out_targets(options: dict[str, Any]) -> list[Any]:
    if (targets := options.get("eval_y")) is not None:
        return list(targets) if isinstance(targets, tuple) else [targets]
    pairs = options.get("eval_set") or []
    return [target for _, target in ([pairs] if isinstance(pairs, tuple) else pairs)]


@contextlib.contextmanager
def _starting_at(datasets: list[Any], start: float) -> Iterator[None]:
    """Lend a starting score to the Datasets that have none."""
    bare = [dataset for dataset in datasets if dataset.init_score is None]
    try:
        for dataset in bare:
            labels = dataset.construct().get_label() if dataset.label is None else dataset.label
            dataset.set_init_score(np.full(len(labels), start))
        yield
    finally:
        for dataset in bare:
            dataset.set_init_score(None)
            with contextlib.suppress(Exception):  # one that was never built holds no field
                dataset.set_field("init_score", None)


def _add_to_first_tree(booster: Any, start: float) -> None:
    """LightGBM's predictions leave `init_score` out, so keep it where its own objectives do."""
    for leaf in range(booster.dump_model(num_iteration=1)["tree_info"][0]["num_leaves"]):
        booster.set_leaf_output(0, leaf, booster.get_leaf_output(0, leaf) + start)
