"""An edit to what a user's image model reads makes another problem, wherever in the game it bears."""

import pytest
import torch
from torch.testing import assert_close

from bones.explainers.traditional.exact import Exact
from bones.support.runtime import threads
from tests.helpers.common import configured_problem, rng

BONUS = {"blank": 0.0, "covered": 0.0, "instance": 0.0}
CHOSEN = []


def colours(images):
    covered = (images == 0).all(1).float().mean((1, 2))
    is_chosen = torch.tensor([any(torch.equal(image, each) for each in CHOSEN) for image in images])
    bonus = BONUS["blank"] * (covered == 1) + BONUS["covered"] * ((covered > 0.1) & (covered < 1))
    return images.mean((2, 3)) + (bonus + BONUS["instance"] * is_chosen)[:, None] * torch.tensor([0, 0.01, 0])


@pytest.mark.parametrize("place", BONUS)
def test_an_edited_constant_does_not_meet_the_old_reference(squares, monkeypatch, place):
    asked = (*squares, "blackbox=python", f"blackbox.model._target_={__name__}.colours", "instances=5")
    asked += (
        "game.grid=2",
        "game.target=label",
        "++blackbox.images={size:24,mean:[0.5,0.5,0.5],std:[1,1,1]}",
    )
    before = configured_problem(*asked)
    monkeypatch.setitem(globals(), "CHOSEN", [before.x[-1] - 0.5])
    with threads(2):
        assert configured_problem(*asked).id == before.id
    monkeypatch.setitem(BONUS, place, 50.0)
    after = configured_problem(*asked)
    assert after.id != before.id
    assert_close(after.reference, Exact().explain(after.task(16), after.x, after.target, rng()).values)
