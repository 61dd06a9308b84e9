"""The public functions on a model and its inputs. Each passes those to their modality."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

import numpy as np

from bones.explainers.base import Explainer
from bones.explainers.intervals import NORMAL_95
from bones.games.index import Index
from bones.library.arguments import compared, requested, validated
from bones.library.comparison import Budgets, Explainers, Metrics
from bones.library.comparison_results import Comparison
from bones.library.fitted import GLOBAL_STATE, FittedExplainer
from bones.library.one_by_one import AskedExplainer, FittedPerInstance
from bones.library.plots.terms import terms_in
from bones.library.preparation import modality_call, problem_and_choice
from bones.library.results import Explanation
from bones.models.output import Output
from bones.models.user_models.probe import Returns, Takes
from bones.problem.call import ModelInputs, OutputName
from bones.problem.removal import Removal
from bones.problem.settings import ColumnGroups, ConditionalKind, ReferenceMode
from bones.support.console import say
from bones.support.errors import BonesError, reworded
from bones.support.schema import Count, DeviceName, Flag, NonNegative

_NO_ROWS = "x must have the shape [rows, columns], and is None."


def explain(
    model: Any,
    x: Any,
    background: Any = None,
    explainer: str | Explainer = "auto",
    *,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    train: Any = None,
    background_weights: Any = None,
    target: Any = None,
    groups: ColumnGroups | None = None,
    grid: Count | None = None,
    segments: Any = None,
    preprocess: Callable[[Any], Any] | None = None,
    index: str | Index = "shapley",
    order: int | None = None,
    output: Output | OutputName = "auto",
    removal: Removal | str | None = None,
    conditional: ConditionalKind | None = None,
    draws: Count | None = None,
    returns: Returns = "auto",
    takes: Takes = "auto",
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Explanation:
    """Computes the Shapley values, or another index, of a model's output at the rows `x`.

    This is `fit(model, background, sample=x).explain(x)`, except that it shows its progress.

    Args:
        model: A fitted estimator in scikit-learn's style, a booster, a bound method of either, a torch
            module, or a function of rows. It is never modified. For texts it is a text-classification
            pipeline or a function of a list of texts, and for images a torch module or a pipeline.
        x: The rows to explain: a frame, array, tensor, sparse matrix or list [n, ...], or a single row.
            It may also hold texts, or Pillow images, their paths or a prepared tensor [n, 3, H, W].
        background: The rows [b, ...] from which removed features take their values. A coalition's value is
            the mean output over all of them. A table requires a background. An image takes one optional
            image, and a text none.
        explainer: The name of a built-in explainer, or an `Explainer`. `"auto"` computes exact values where
            they are cheap, and otherwise samples with `"rowwise"` until it reaches the `tolerance`.
            On up to four background rows, a `budget` from 2d + 2 to under 5d selects `"neural_sampler"`,
            and for interactions a small `budget` selects `"even_gp"`. On a text or an image it aims at half
            a minute, and samples at least 256 coalitions with `"odd_gp"` if exact values would take longer.
        budget: The coalitions per row, as a number, as a multiple of the players such as `"8d"`, or as
            model rows such as `"20000rows"`. The default is 128, or 4 per player (32 for interactions) if
            that is more. With `"auto"` it caps the sampling, by default at a million model rows, or 4,000
            per player if that is more.
        settings: The constructor arguments of an explainer that is given by name.
        tolerance: The relative L1 error at which `"auto"` and `"rowwise"` stop sampling. The default of
            `"auto"` is 0.02. `"amortized"` and `"fastshap"` leave a row to `"rowwise"` if they expect a
            larger error, or if it lies outside their training rows.
        train: The rows that train a neural explainer or a distribution. The default is the background.
        background_weights: A weight [b] for each background row, such as the size of its cluster. The
            values are those of the rows repeated in these proportions. A Series is matched by its index.
            A weighted background has no `background_errors`. The result of `shap.kmeans` has its own weights.
        target: The output to explain: an index or a class, for all rows or one for each, or `"predicted"`
            for each row's predicted class. The default is the only output, the second of two classes, or
            the predicted one of more classes.
        groups: A mapping from a player's name to the columns that are kept or removed together.
        grid: For images, the number of regions along each side. The default is 3.
        segments: For images, a map [H, W] of each pixel's region, or one for each image, in place of a grid.
        preprocess: For pictures, a function from a Pillow image to the model's input [C, H, W]. The default
            is a pipeline's or a timm model's own, and otherwise RGB values from 0 to 1.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or the interactions `"k-sii"`, `"sii"`,
            `"stii"`, `"fsii"`, `"bii"` or `"fbii"`. Interactions have a column for each term.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        output: The quantity to explain: a classifier's `"probability"` or `"logit"`, a booster's
            `"margin"`, or an `Output` of yours. `"auto"` explains what the model returns.
        removal: `"marginal"`, the default, takes the removed features from each background row in turn.
            `"conditional"` draws them given the kept ones, from a distribution that is fitted to `train`.
            It may also be a `Removal` of yours, and for texts `"mask"` or `"delete"`.
        conditional: That distribution: `"gaussian"`, `"copula"` or `"forest"`. The default, `"auto"`, picks
            one by its error on held-out rows.
        draws: The number of its draws that a coalition's value averages over. The default is 100.
        returns: Whether the model returns `"probabilities"`, `"logits"` or `"values"`. `"auto"` infers it.
        takes: The format in which the model receives rows: `"frame"`, `"array"`, `"sparse"` or `"tensor"`,
            which lets gradients through a function. `"auto"` prefers the format of `x`.
        background_errors: Whether to estimate the standard errors that are due to sampling the background,
            at the cost of one run of `"rowwise"`. `"auto"` and `"rowwise"` always estimate them. Under
            conditional removal, `distribution_errors` come with them.
        seed: The seed of the explainer.
        problem_seed: The seed of the problem's own random choices.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The attributions, with their base values and any standard errors.

    Raises:
        BonesError: If an argument is invalid, the model does not fit the rows, or the explainer does not
            apply to the model.

    Examples:
        >>> import bones
        >>> groups = {"pair": ["x0", "x1"]}
        >>> bones.explain(lambda rows: rows.prod(1), [[1, 2, 3]], [[0, 0, 0]], "exact", groups=groups).values
           pair   x2
        0   3.0  3.0
    """
    inputs = validated(explain, ModelInputs, **locals(), reference="none")
    if x is None:
        raise BonesError(_NO_ROWS)
    request = requested(explainer, settings, tolerance, budget, seed)
    with GLOBAL_STATE:
        if separate := modality_call(inputs).separate:
            return request.one_by_one(separate(inputs)[1])
        found = _fit(inputs, request, background_errors)._explain(x, target, shows_progress=True)
    if (capped := found.at_cap) is not None and capped.any():
        say(f"  {capped.sum()} of {len(capped)} row(s) did not show the tolerance within the budget")
        if found.order > 1 and found.standard_errors is not None:
            top = terms_in(found).top
            values, errors = (each.to_numpy()[capped, top] for each in (found.values, found.standard_errors))
            clear = (np.abs(values) > NORMAL_95 * errors).mean()
            say(f"  In those, {clear:.0%} of the top order's terms have a 95% interval that excludes zero")
    return found


def fit(
    model: Any,
    background: Any = None,
    explainer: str | Explainer = "auto",
    *,
    sample: Any = None,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    train: Any = None,
    background_weights: Any = None,
    target: Any = None,
    groups: ColumnGroups | None = None,
    grid: Count | None = None,
    segments: Any = None,
    preprocess: Callable[[Any], Any] | None = None,
    index: str | Index = "shapley",
    order: int | None = None,
    output: Output | OutputName = "auto",
    removal: Removal | str | None = None,
    conditional: ConditionalKind | None = None,
    draws: Count | None = None,
    returns: Returns = "auto",
    takes: Takes = "auto",
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> FittedExplainer:
    """Checks and converts the model and trains the explainer once, so that explaining rows is quick.

    Args:
        model: A fitted estimator in scikit-learn's style, a booster, a bound method of either, a torch
            module, or a function of rows. It is never modified. For texts it is a text-classification
            pipeline or a function of a list of texts, and for images a torch module or a pipeline.
        background: The rows [b, ...] from which removed features take their values. A coalition's value is
            the mean output over all of them. A table requires a background. An image takes one optional
            image, and a text none.
        explainer: The name of a built-in explainer, or an `Explainer`. `"auto"` computes exact values where
            they are cheap, and otherwise samples with `"rowwise"` until it reaches the `tolerance`.
            On up to four background rows, a `budget` from 2d + 2 to under 5d selects `"neural_sampler"`,
            and for interactions a small `budget` selects `"even_gp"`. On a text or an image it aims at half
            a minute, and samples at least 256 coalitions with `"odd_gp"` if exact values would take longer.
            An `Explainer` is copied.
        sample: Rows [n, ...] like those of a later request. The model is checked on them, and `"auto"`
            chooses for that many rows. By default it chooses for 100 rows like the background's.
        budget: The coalitions per row, as a number, as a multiple of the players such as `"8d"`, or as
            model rows such as `"20000rows"`. The default is 128, or 4 per player (32 for interactions) if
            that is more. With `"auto"` it caps the sampling, by default at a million model rows, or 4,000
            per player if that is more.
        settings: The constructor arguments of an explainer that is given by name.
        tolerance: The relative L1 error at which `"auto"` and `"rowwise"` stop sampling. The default of
            `"auto"` is 0.02. `"amortized"` and `"fastshap"` leave a row to `"rowwise"` if they expect a
            larger error, or if it lies outside their training rows.
        train: The rows that train a neural explainer or a distribution. The default is the background.
        background_weights: A weight [b] for each background row, such as the size of its cluster. The
            values are those of the rows repeated in these proportions. A Series is matched by its index.
            A weighted background has no `background_errors`. The result of `shap.kmeans` has its own weights.
        target: The output to explain: an index or a class, or `"predicted"` for each row's
            predicted class. The default is the only output, the second of two classes, or
            the predicted one of more classes.
        groups: A mapping from a player's name to the columns that are kept or removed together.
        grid: For images, the number of regions along each side. The default is 3.
        segments: For images, a map [H, W] of each pixel's region, or one for each image, in place of a grid.
        preprocess: For pictures, a function from a Pillow image to the model's input [C, H, W]. The default
            is a pipeline's or a timm model's own, and otherwise RGB values from 0 to 1.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or the interactions `"k-sii"`, `"sii"`,
            `"stii"`, `"fsii"`, `"bii"` or `"fbii"`. Interactions have a column for each term.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        output: The quantity to explain: a classifier's `"probability"` or `"logit"`, a booster's
            `"margin"`, or an `Output` of yours. `"auto"` explains what the model returns.
        removal: `"marginal"`, the default, takes the removed features from each background row in turn.
            `"conditional"` draws them given the kept ones, from a distribution that is fitted to `train`.
            It may also be a `Removal` of yours, and for texts `"mask"` or `"delete"`.
        conditional: That distribution: `"gaussian"`, `"copula"` or `"forest"`. The default, `"auto"`, picks
            one by its error on held-out rows.
        draws: The number of its draws that a coalition's value averages over. The default is 100.
        returns: Whether the model returns `"probabilities"`, `"logits"` or `"values"`. `"auto"` infers it.
        takes: The format in which the model receives rows: `"frame"`, `"array"`, `"sparse"` or `"tensor"`,
            which lets gradients through a function. `"auto"` prefers the background's format.
        background_errors: Whether to estimate the standard errors that are due to sampling the background,
            at the cost of one run of `"rowwise"`. `"auto"` and `"rowwise"` always estimate them. Under
            conditional removal, `distribution_errors` come with them.
        seed: The seed of the explainer.
        problem_seed: The seed of the problem's own random choices.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The fitted explainer, whose `explain` takes the rows.

    Raises:
        BonesError: If an argument is invalid, the model does not fit the rows, or the explainer does not
            apply to the model.

    Examples:
        >>> import bones
        >>> fitted = bones.fit(lambda rows: rows.prod(1), [[0, 0]], "exact")
        >>> fitted.explain([[1, 2], [3, 4]]).values.to_numpy()
        array([[1., 1.],
               [6., 6.]])
    """
    inputs = validated(fit, ModelInputs, **locals(), x=sample, reference="none")
    if np.ndim(target):
        raise BonesError("fit takes one target for all rows. Give one for each row to the fitted explain.")
    if isinstance(explainer, Explainer):  # Fitting the same object again must not change this result.
        with reworded("The explainer cannot be copied"):
            explainer = deepcopy(explainer)
    request = requested(explainer, settings, tolerance, budget, seed)
    with GLOBAL_STATE:
        if separate := modality_call(inputs).separate:
            return FittedPerInstance(separate(inputs)[0], request)
        fitted = _fit(inputs, request, background_errors)
        fitted._warm_up()
    return fitted


def compare(
    model: Any,
    x: Any,
    background: Any = None,
    explainers: Explainers = (),
    *,
    budget: Budgets = None,
    train: Any = None,
    background_weights: Any = None,
    target: Any = None,
    groups: ColumnGroups | None = None,
    grid: Count | None = None,
    segments: Any = None,
    preprocess: Callable[[Any], Any] | None = None,
    index: str | Index = "shapley",
    order: int | None = None,
    output: Output | OutputName = "auto",
    removal: Removal | str | None = None,
    conditional: ConditionalKind | None = None,
    draws: Count | None = None,
    returns: Returns = "auto",
    takes: Takes = "auto",
    reference: ReferenceMode = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    background_errors: Flag = False,
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Comparison:
    """Runs several explainers on one model and the same rows, and scores them against reference values.

    Args:
        model: A fitted estimator in scikit-learn's style, a booster, a bound method of either, a torch
            module, or a function of rows. It is never modified. For texts it is a text-classification
            pipeline or a function of a list of texts, and for images a torch module or a pipeline.
        x: The rows to explain: a frame, array, tensor, sparse matrix or list [n, ...], or a single row.
            It may also hold texts, or Pillow images, their paths or a prepared tensor [n, 3, H, W].
        background: The rows [b, ...] from which removed features take their values. A coalition's value is
            the mean output over all of them. An image takes one optional image, and a text none.
        explainers: The names of built-in explainers, or a mapping from a name to that explainer's settings
            or to an `Explainer`.
        budget: The coalitions per row, as a number, as a multiple of the players such as `"8d"`, or as
            model rows such as `"20000rows"`. With a list, each explainer runs at each budget. The default
            is 128, or 4 per player (32 for interactions) if that is more.
        train: The rows that train neural explainers or a distribution. The default is the background.
        background_weights: A weight [b] for each background row, such as the size of its cluster. The
            values are those of the rows repeated in these proportions. A Series is matched by its index.
            A weighted background has no `background_errors`. The result of `shap.kmeans` has its own weights.
        target: The output to explain: an index or a class, for all rows or one for each, or `"predicted"`
            for each row's predicted class. The default is the only output, the second of two classes, or
            the predicted one of more classes.
        groups: A mapping from a player's name to the columns that are kept or removed together.
        grid: For images, the number of regions along each side. The default is 3.
        segments: For images, a map [H, W] of each pixel's region, or one for each image, in place of a grid.
        preprocess: For pictures, a function from a Pillow image to the model's input [C, H, W]. The default
            is a pipeline's or a timm model's own, and otherwise RGB values from 0 to 1.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or the interactions `"k-sii"`, `"sii"`,
            `"stii"`, `"fsii"`, `"bii"` or `"fbii"`. Interactions have a column for each term.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        output: The quantity to explain: a classifier's `"probability"` or `"logit"`, a booster's
            `"margin"`, or an `Output` of yours. `"auto"` explains what the model returns.
        removal: `"marginal"`, the default, takes the removed features from each background row in turn.
            `"conditional"` draws them given the kept ones, from a distribution that is fitted to `train`.
            It may also be a `Removal` of yours, and for texts `"mask"` or `"delete"`.
        conditional: That distribution: `"gaussian"`, `"copula"` or `"forest"`. The default, `"auto"`, picks
            one by its error on held-out rows.
        draws: The number of its draws that a coalition's value averages over. The default is 100.
        returns: Whether the model returns `"probabilities"`, `"logits"` or `"values"`. `"auto"` infers it.
        takes: The format in which the model receives rows: `"frame"`, `"array"`, `"sparse"` or `"tensor"`,
            which lets gradients through a function. `"auto"` prefers the format of `x`.
        reference: `"exact"`, `"sampled"` or `"none"`. `"auto"` is exact up to the work of 5e7 model rows,
            and sampled beyond that.
        metrics: The names of built-in metrics and `Metric` objects, or a mapping from a name to that
            metric's settings or to a `Metric`.
        background_errors: Whether to give every explanation the standard errors that are due to sampling
            the background, at the cost of one run of `"rowwise"`.
        seed: The seed of the explainers.
        problem_seed: The seed of a sampled reference, and of the order of ties in the area metrics.
        device: `"cpu"`, `"gpu"`, or `"auto"` for a GPU if there is one.

    Returns:
        The scores and explanations. An explainer that does not apply to the model is listed in `skipped`.

    Raises:
        BonesError: If an argument is invalid, or the model does not fit the rows.

    Examples:
        >>> import bones
        >>> found = bones.compare(lambda rows: rows[:, 0], [[1, 2]], [[0, 0]], ["random", "exact"])
        >>> found.scores["l1"].round(3).to_dict()
        {'exact': 0.0, 'random': 1.0}
    """
    inputs = validated(compare, ModelInputs, **locals())
    if x is None:
        raise BonesError(_NO_ROWS)
    if explainers == ():
        raise BonesError("compare needs explainers, as in explainers=['kernelshap', 'odd_gp'].")
    return compared(inputs, explainers, metrics, budget, seed, background_errors)


def _fit(inputs: ModelInputs, request: AskedExplainer, background_errors: bool) -> FittedExplainer:
    built = problem_and_choice(inputs, request.named, request.settings, request.budget)
    return FittedExplainer(inputs, *built, request.seed, background_errors)
