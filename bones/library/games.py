"""The public functions on plain games and on prompts."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

from bones.explainers.base import Explainer
from bones.games.index import Index
from bones.library.arguments import compared, requested, validated
from bones.library.comparison import Budgets, Explainers, Metrics
from bones.library.comparison_results import Comparison
from bones.library.results import Explanation
from bones.problem.call import GameInputs, PromptInputs
from bones.support.schema import Count, DeviceName, NonNegative


def explain_game(
    game: Callable[..., Any],
    players: int | Iterable[str],
    explainer: str | Explainer = "auto",
    *,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    index: str | Index = "shapley",
    order: int | None = None,
    seed: NonNegative = 0,
) -> Explanation:
    """Computes the Shapley values, or another index, of one cooperative game.

    Args:
        game: The value function, which maps a boolean array of coalitions [M, d] to their values [M].
        players: The number of players d, at most 10,000, or their names.
        explainer: The name of a built-in explainer, or an `Explainer`. `"auto"` is exact up to 9 players, and
            beyond if that takes about half a minute. Otherwise it samples for that long, and reports errors.
        budget: The most coalitions to evaluate, as a number or as a multiple of the players such as `"8d"`.
        settings: The constructor arguments of an explainer that is given by name.
        tolerance: The relative L1 error at which `"auto"` and `"rowwise"` stop sampling, with no time limit.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or interactions such as `"k-sii"`.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        seed: The seed of the explainer.

    Returns:
        The attributions, in one row, with any standard errors.

    Raises:
        BonesError: If an argument is invalid, or the game is not deterministic.

    Examples:
        >>> import bones
        >>> bones.explain_game(lambda kept: kept[:, 0] & kept[:, 1], ["a", "b", "c"]).values.round(6).abs()
             a    b    c
        0  0.5  0.5  0.0
    """
    inputs = validated(explain_game, GameInputs, **locals(), games=[game], reference="none", problem_seed=0)
    return requested(explainer, settings, tolerance, budget, seed).explained(inputs)[0]


def explain_prompt(
    model: Any,
    sources: str | Iterable[str],
    question: str,
    answer: str | None = None,
    explainer: str | Explainer = "auto",
    *,
    budget: int | str | None = None,
    settings: Mapping[str, Any] | None = None,
    tolerance: float | None = None,
    index: str | Index = "shapley",
    order: int | None = None,
    tokenizer: Any = None,
    template: str | None = None,
    max_new_tokens: Count = 64,
    seed: NonNegative = 0,
    device: DeviceName = "cpu",
) -> Explanation:
    """Computes how much each source adds to the log-probability of a language model's answer.

    Args:
        model: A causal language model: its name on the hub, its folder, a transformers model, a pair of
            a model and its tokenizer, or a text-generation pipeline. It may also be a function
            `(sources, question, answer)` that returns one score, given the list of the kept sources.
        sources: The players: a list of texts, or one text, which is split into sentences.
        question: The question, which is never removed.
        answer: The answer to explain. By default the model generates it greedily from all sources.
        explainer: The name of a built-in explainer, or an `Explainer`. `"auto"` is exact up to 9 players, and
            beyond if that takes about half a minute. Otherwise it samples for that long, and reports errors.
        budget: The most coalitions to evaluate, as a number or as a multiple of the players such as `"8d"`.
        settings: The constructor arguments of an explainer that is given by name.
        tolerance: The relative L1 error at which `"auto"` and `"rowwise"` stop sampling, with no time limit.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or interactions such as `"k-sii"`.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        tokenizer: The model's tokenizer, or its name. The default is the one that was saved with it.
        template: The user's message, with `{context}` and `{question}`. The default is ContextCite's.
        max_new_tokens: The most tokens of a generated answer.
        seed: The seed of the explainer.
        device: Where a model that is given by name runs: `"cpu"`, `"gpu"` or `"auto"`. An object stays put.

    Returns:
        The attributions, with a column for each source. Its `answer` is the answer, and its `span` explains
        a part of that without the model.

    Raises:
        BonesError: If an argument is invalid, or the prompt is too long for the model.

    Examples:
        >>> import bones
        >>> score = lambda sources, question, answer: any(answer in each for each in sources)
        >>> bones.explain_prompt(score, "Ann is 7. Bob is 9.", "How old is Bob?", "9").values
           Ann is 7.  Bob is 9.
        0        0.0        1.0
    """
    inputs = validated(explain_prompt, PromptInputs, **locals())
    return requested(explainer, settings, tolerance, budget, seed).explained_prompt(inputs)


def compare_games(
    games: Callable[..., Any] | Iterable[Callable[..., Any]] | Mapping[Any, Callable[..., Any]],
    players: int | Iterable[str],
    explainers: Explainers,
    *,
    budget: Budgets = None,
    index: str | Index = "shapley",
    order: int | None = None,
    reference: Any = "auto",
    metrics: Metrics = ("l1", "l2", "kendall"),
    seed: NonNegative = 0,
    problem_seed: NonNegative = 0,
) -> Comparison:
    """Runs several explainers on cooperative games, and scores them against reference values.

    Args:
        games: A value function, a list of them, or a mapping from a name to one. Each maps a boolean array
            of coalitions [M, d] to their values [M].
        players: The number of players d, at most 10,000, or their names.
        explainers: The names of built-in explainers, or a mapping from a name to that explainer's settings
            or to an `Explainer`.
        budget: The coalitions per game, as a number or as a multiple of the players such as `"8d"`. With a
            list, each explainer runs at each budget. The default is 128, or 4 per player (32 for
            interactions) if that is more.
        index: What to estimate: `"shapley"` or `"banzhaf"` values, or the interactions `"k-sii"`, `"sii"`,
            `"stii"`, `"fsii"`, `"bii"` or `"fbii"`. Interactions have a column for each term.
        order: The number of players in the largest interactions, up to 4. The default is 2.
        reference: `"exact"`, `"sampled"`, `"none"`, or the known values [games, terms]. `"auto"` is
            exact up to 5e7 coalitions in all, and sampled beyond that.
        metrics: The names of built-in metrics and `Metric` objects, or a mapping from a name to that
            metric's settings or to a `Metric`.
        seed: The seed of the explainers.
        problem_seed: The seed of a sampled reference, and of the order of ties in the area metrics.

    Returns:
        The scores and explanations, in which each game is a row.

    Raises:
        BonesError: If an argument is invalid, a game is not deterministic, or known values do not sum to
            the full coalition's value minus the empty one's.

    Examples:
        >>> import bones
        >>> found = bones.compare_games([lambda kept: kept[:, 0] & kept[:, 1]], 3, ["kernelshap"])
        >>> found.explanations["kernelshap"].values.round(6).abs()
            x0   x1   x2
        0  0.5  0.5  0.0
    """
    return compared(validated(compare_games, GameInputs, **locals()), explainers, metrics, budget, seed)
