import joblib
import lightgbm
import pandas as pd
import pytest
import torch
import xgboost
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from torch import nn
from torch.testing import assert_close

from bones.games.game import of_class
from bones.games.marginal.perceptron import PerceptronGame
from bones.modalities.table.columns import decoded_frame
from bones.support.errors import BonesError
from bones.support.runtime import seeded_torch, stream
from tests.helpers.common import configured_problem, marginal_shapley, rng
from tests.helpers.loans import loans
from tests.helpers.pictures import TINY_VIT

TABLE = loans().drop(columns="opened")
FEATURES, LABELS = TABLE.drop(columns="default"), TABLE["default"]
NUMBERS = FEATURES[["rate %", "age"]]
ONLY_NUMBERS = "dataset.drop=[amount,city]"


@pytest.fixture
def problem_of(tmp_path):
    def problem_of(model, *overrides, suffix=".joblib", table=TABLE):
        table.to_csv(tmp_path / "loans.csv", index=False)
        path = tmp_path / f"model{suffix}"
        model(path) if suffix in (".pt2", ".onnx") else joblib.dump(model, path)
        data = ("dataset=csv", f"dataset.path={tmp_path}/loans.csv", "dataset.target=default", "instances=5")
        return configured_problem(
            *data, "game.background=10", "blackbox=file", f"blackbox.path={path}", *overrides
        )

    return problem_of


def pipeline():
    numbers = make_pipeline(SimpleImputer(), StandardScaler())
    columns = make_column_transformer((numbers, ["amount", "age"]), (OneHotEncoder(), ["city"]))
    return make_pipeline(columns, LogisticRegression())


def probabilities(problem):
    return problem.blackbox.model("probability")(problem.x).numpy()


def explained_rows(problem):
    """Found in the file by a column without repeats, not decoded by BONES."""
    rates = problem.x[:, problem.players.names.index("rate %")].tolist()
    return FEATURES.set_index("rate %", drop=False).loc[rates].reset_index(drop=True)


def test_a_pipeline_gets_names_text_and_missing_cells_in_its_own_order(problem_of):
    model = pipeline().fit(FEATURES[FEATURES.columns[::-1]], LABELS)
    problem = problem_of(model, "instances=24")
    assert probabilities(problem) == pytest.approx(model.predict_proba(explained_rows(problem).iloc[:, ::-1]))
    assert problem.reference[:, 1].abs().max() < 1e-12 < problem.reference[:, 3].abs().min()


@pytest.mark.parametrize("fitted_on_the_untidy_file", [True, False])
def test_categories_arrive_as_the_model_learnt_to_spell_them(problem_of, fitted_on_the_untidy_file):
    untidy = TABLE.assign(city=" " + TABLE["city"].fillna("?"))
    rows = (untidy if fitted_on_the_untidy_file else TABLE).drop(columns="default")
    model = pipeline().fit(rows, LABELS)
    problem = problem_of(model, table=untidy)
    train = problem.plan.dataset.train.x
    expected = model.predict_proba(rows.iloc[stream(0, "split").permutation(120)[24:]])
    assert train[:, 3].isnan().any()
    assert problem.blackbox.model("probability")(train).numpy() == pytest.approx(expected)


@pytest.mark.parametrize("library", ["lightgbm", "xgboost"])
def test_boosted_trees_with_categories(problem_of, library):
    coded = {"city": pd.CategoricalDtype(sorted(FEATURES["city"].dropna().unique()))}
    if library == "lightgbm":
        model = lightgbm.LGBMClassifier(
            n_estimators=9, min_child_samples=3, min_data_per_group=3, verbosity=-1
        )
    else:
        model = xgboost.XGBClassifier(n_estimators=9, enable_categorical=True)
    model.fit(FEATURES.astype(coded), (LABELS == "no").astype(int))
    with pytest.raises(BonesError, match=r"classes \(0, 1\), and the data 2 \(no, yes\).*blackbox\.classes"):
        problem_of(model, suffix=".pkl")
    problem = problem_of(model, "blackbox.classes=[yes,no]", suffix=".pkl")
    assert probabilities(problem) == pytest.approx(
        model.predict_proba(explained_rows(problem).astype(coded))[:, ::-1]
    )
    assert problem.blackbox.accuracy > 0.9 and problem.reference[:, 3].abs().max() > 0.01


def test_a_linear_regression_has_its_closed_form(problem_of):
    table = TABLE.assign(default=3 * TABLE["age"] - TABLE["rate %"])
    problem = problem_of(
        LinearRegression().fit(NUMBERS.to_numpy(), table["default"]), ONLY_NUMBERS, table=table
    )
    assert_close(problem.reference, torch.tensor([-1, 3]) * (problem.x - problem.plan.background.mean(0)))
    facts, shift = problem.facts(), problem.plan.background.mean(0) - problem.plan.train.mean(0)
    assert facts.pop("background_l1") == pytest.approx(
        (torch.tensor([-1, 3]) * shift).abs().sum().item(), rel=0.3
    )
    assert facts == pytest.approx({"blackbox_r2": 1, "reference_l1": 0})


@pytest.mark.parametrize("batch", [None, 1, 7])
def test_an_exported_program_of_any_batch_and_mode(problem_of, batch):
    with seeded_torch(rng()):
        norm = [nn.BatchNorm1d(8)] if batch != 1 else []
        model = nn.Sequential(nn.Linear(2, 8), *norm, nn.Tanh(), nn.Dropout(), nn.Linear(8, 2))
    dynamic = None if batch else [{0: torch.export.Dim("rows")}]
    program = torch.export.export(model, (torch.ones(batch or 4, 2),), dynamic_shapes=dynamic)
    problem = problem_of(lambda path: torch.export.save(program, path), ONLY_NUMBERS, suffix=".pt2")
    assert probabilities(problem) == pytest.approx(
        model.eval()(problem.x.float()).softmax(1).detach().numpy(), abs=1e-6
    )
    with pytest.raises(BonesError, match="takes 2 features, and the data has 3"):
        problem_of(lambda path: torch.export.save(program, path), "dataset.drop=city", suffix=".pt2")


class Spelt(nn.Module):
    def __init__(self, outputs, residual):
        super().__init__()
        self.first, self.second, self.last = (
            nn.Linear(2, 8),
            nn.Linear(8, 8, bias=False),
            nn.Linear(8, outputs),
        )
        self.residual = residual

    def forward(self, rows):
        units = nn.functional.dropout(self.first(rows).relu(), training=self.training)
        inner = torch.relu_(self.second(units))
        return self.last(inner + 1e-7 * units if self.residual else inner).squeeze(1)


@pytest.mark.parametrize(("outputs", "output"), [(1, "probability"), (1, "logit"), (2, "probability")])
@pytest.mark.parametrize("kind", ["module", "exported", "residual"])
def test_a_perceptron_takes_the_fast_path_however_it_is_spelt(problem_of, kind, outputs, output):
    with seeded_torch(rng()):
        model = Spelt(outputs, kind == "residual")
    chosen = (ONLY_NUMBERS, f"game.output={output}", "blackbox.returns=logits", "blackbox.classes=[yes,no]")
    if kind == "exported":
        program = torch.export.export(model, (torch.ones(3, 2),))
        problem = problem_of(lambda path: torch.export.save(program, path), *chosen, suffix=".pt2")
    else:
        problem = problem_of(model, *chosen)
    assert isinstance(problem.game, PerceptronGame) == (kind != "residual")

    def original(rows):
        logits = model.eval()(rows.float()).detach()
        if outputs == 2:
            return logits.softmax(1).flip(1)
        pair = torch.stack([logits, -logits], dim=1)
        return pair.sigmoid() if output == "probability" else pair

    expected = of_class(marginal_shapley(original, problem.x, problem.plan.background), problem.target)
    assert_close(problem.reference, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("named", [True, False])
def test_onnx_equals_the_model_that_it_came_from(problem_of, named, monkeypatch):
    # skl2onnx 1.20 imports two models that scikit-learn 1.10 has removed.
    for name in ("PassiveAggressiveClassifier", "PassiveAggressiveRegressor"):
        monkeypatch.setattr(f"sklearn.linear_model.{name}", type(name, (), {}), raising=False)
    from skl2onnx import to_onnx

    table = TABLE.dropna()
    rows = table.drop(columns="default").astype(
        {"amount": "float32", "age": "float32", "rate %": "float32", "city": object}
    )
    rows = rows.drop(columns="rate %") if named else rows[["rate %", "age"]].to_numpy()
    model = (pipeline() if named else LogisticRegression()).fit(rows, table["default"])
    dropped = "dataset.drop=['rate %']" if named else ONLY_NUMBERS
    saved = to_onnx(model, rows[:1], options=None if named else {"zipmap": False}).SerializeToString()
    converted = problem_of(lambda path: path.write_bytes(saved), dropped, suffix=".onnx", table=table)
    assert_close(converted.reference, problem_of(model, dropped, table=table).reference, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("model", "overrides", "message"),
    [
        (
            pipeline().fit(FEATURES.rename(columns={"rate %": "term"}), LABELS),
            (),
            "lacks term. The model has never seen rate %",
        ),
        (LogisticRegression().fit(NUMBERS.to_numpy(), LABELS), (), "takes 2 features, and the data has 4"),
        (
            LogisticRegression().fit(NUMBERS, NUMBERS["age"] % 3),
            (ONLY_NUMBERS,),
            r"3 classes \(0, 1, 2\), and the data 2",
        ),
        (LinearRegression().fit(NUMBERS, NUMBERS["age"]), (ONLY_NUMBERS,), "is a regressor"),
        (nn.Linear(4, 2), (), r"categories or dates \(city\)"),
        (nn.Linear(3, 2), ("dataset.drop=city", "problem_seed=2"), "returned NaN"),
        ({"model": 1}, (), "A dict is no model"),
    ],
    ids=["names", "width", "classes", "task", "text", "missing cells", "no model"],
)
def test_a_model_that_does_not_fit_is_refused_with_the_difference(problem_of, model, overrides, message):
    with pytest.raises(BonesError, match=message):
        problem_of(model, *overrides)


def test_only_a_file_named_as_a_pickle_is_unpickled(problem_of, monkeypatch):
    monkeypatch.setattr("joblib.load", pytest.fail)
    with pytest.raises(BonesError, match=r"must end in \.joblib"):
        problem_of(pipeline(), suffix=".bin")


@pytest.mark.parametrize("blackbox", ["mlp", "gbt"])
@pytest.mark.parametrize("target", ["default", "city", "rate %"])
def test_built_in_models_learn_any_kind_of_target_and_play_the_plain_game(tmp_path, blackbox, target):
    table = loans(400)
    table = table.assign(**{"rate %": 1000 + table["age"] / 7 + 5 * (table["city"] == "Köln")})
    table.to_csv(tmp_path / "loans.csv", index=False)
    data = ("dataset=csv", f"dataset.path={tmp_path}/loans.csv", f"dataset.target='{target}'", "instances=3")
    data += ("dataset.drop_unlabelled=true",)
    brief = ["blackbox.steps=300"] if blackbox == "mlp" else []
    problem = configured_problem(*data, f"blackbox={blackbox}", *brief, "game.background=30")
    assert problem.blackbox.accuracy > (0.5 if target == "city" else 0.85)
    assert isinstance(problem.game, PerceptronGame) == (blackbox == "mlp")
    x = problem.x.clone()
    x[0, [0, 2]] = torch.nan if target != "city" else 1
    keep = torch.from_numpy(rng().random((3, 9, 5)) < 0.5)
    rows = torch.where(keep[:, :, None], x[:, None, None], problem.plan.background).flatten(0, 2)
    expected = problem.blackbox.model(problem.plan.output)(rows).double().view(3, 9, 30, -1).mean(2)
    assert_close(problem.game(x, keep), expected, atol=1e-6, rtol=1e-6)
    assert list(decoded_frame(problem.plan.dataset.codebook, problem.x.numpy())) == [
        name for name in table if name != target
    ]


def test_a_timm_model_keeps_its_own_weights_and_head(squares, tmp_path):
    trained = configured_problem(*squares, *TINY_VIT)
    network = trained.blackbox.network
    head = {name: tensor.flip(0) for name, tensor in network.head.state_dict(prefix="head.").items()}
    torch.save({"state_dict": network.backbone.state_dict() | head}, tmp_path / "mine.pth")
    own = (
        "blackbox=timm",
        "blackbox.architecture=vit_tiny_patch16_224",
        f"blackbox.path={tmp_path}/mine.pth",
        TINY_VIT[1],
    )
    own += ("blackbox.size=24", "blackbox.resize=24", "blackbox.precision=fp32", "instances=6")
    assert configured_problem(*squares, *own).blackbox.accuracy == pytest.approx(1 / 3)
    problem = configured_problem(*squares, *own, "blackbox.classes=[red,green,blue]")
    assert problem.blackbox.accuracy == 1 and problem.plan.removal.name == "drop"
    assert_close(problem.reference, trained.reference, atol=1e-5, rtol=0)
    torch.save(
        network.backbone.state_dict() | {name: each[:2] for name, each in head.items()}, tmp_path / "mine.pth"
    )
    with pytest.raises(BonesError, match="2 classes, and the data 3"):
        configured_problem(*squares, *own)


def test_a_model_that_is_worse_than_guessing_is_refused_where_an_order_was_assumed(problem_of):
    table = TABLE.assign(default=3 * TABLE["age"] - TABLE["rate %"])
    swapped = LinearRegression().fit(NUMBERS.to_numpy()[:, ::-1], table["default"])
    with pytest.raises(BonesError, match=r"worse than guessing.*rate %, age, say blackbox\.takes=array"):
        problem_of(swapped, ONLY_NUMBERS, table=table)
    assert problem_of(swapped, ONLY_NUMBERS, "blackbox.takes=array", table=table).blackbox.accuracy < 0

    table, network = TABLE.assign(default=TABLE["age"] < 50), nn.Linear(2, 1)
    network.load_state_dict({"weight": torch.tensor([[0.0, 1.0]]), "bias": torch.tensor([-49.5])})
    chosen = ONLY_NUMBERS, "game.target_class=True"
    with pytest.raises(BonesError, match=r"does not name its classes.*blackbox\.classes=\[False,True\]"):
        problem_of(network, *chosen, table=table)
    problem = problem_of(network, *chosen, "blackbox.classes=[True,False]", table=table)
    assert_close(problem.full, (49.5 - problem.x[:, 1]).sigmoid())


class NamedTensorModel:
    classes_ = ("yes", "no")

    def predict_proba(self, rows):
        yes = (rows[:, 1] / 100).sigmoid()
        return torch.stack([yes, 1 - yes], 1)


NAMED = NamedTensorModel()


def test_a_method_that_takes_tensors_has_its_classes_matched_by_name(tmp_path):
    TABLE.to_csv(tmp_path / "loans.csv", index=False)
    data = ("dataset=csv", f"dataset.path={tmp_path}/loans.csv", "dataset.target=default", ONLY_NUMBERS)
    own = (f"blackbox.model._target_={__name__}.NAMED.predict_proba", "blackbox.takes=tensor")
    problem = configured_problem(*data, "blackbox=python", *own, "instances=5", "game.background=10")
    assert problem.plan.dataset.classes == ("no", "yes")
    assert probabilities(problem)[:, 1] == pytest.approx((problem.x[:, 1] / 100).sigmoid().numpy())
