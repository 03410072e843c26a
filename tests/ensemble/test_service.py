"""A saved ensemble, as a service would use it."""

import numpy as np
import pandas as pd
import pytest
import torch

import torchbayes as tb
from tests.checks import assert_close

pytestmark = pytest.mark.filterwarnings("ignore:Extrapolating")


def bookings(rows, seed):
    draw = np.random.default_rng(seed)
    X = pd.DataFrame(
        {
            "nights": np.where(draw.random(rows) < 0.1, np.nan, draw.uniform(1, 9, rows)),
            "lead": draw.normal(size=rows),
            "room": draw.choice(["single", "double", "suite"], rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(draw.integers(700, size=rows), "D"),
        }
    )
    rate = np.sin(X.nights.fillna(0) * X.lead / 2) + (X.room == "suite") * (X.lead > 0) + (X.day.dt.day_of_week > 4)
    return X, rate + draw.normal(0, 0.3, rows)


@pytest.fixture(scope="module", params=[0, 5], ids=["a number", "classes"])
def models(request, device, tmp_path_factory):
    """As fitted, and as loaded."""
    X, y = bookings(700, 0)
    model = tb.Ensemble().to(device).fit(X, pd.qcut(y, request.param, list("abcde")) if request.param else y)
    file = tmp_path_factory.mktemp("models") / "model.safetensors"
    tb.save(model, file)
    return model, tb.load(file).to(device)


@pytest.mark.usefixtures("either_path")
def test_a_prediction_is_the_same_alone_in_a_batch_as_a_dict_and_after_saving(models):
    (fitted, loaded), X = models, bookings(30, 1)[0]
    expected, records = fitted(X), X.to_dict("records")
    assert len(fitted.weights) > 1
    for rows in (X, records, X.to_dict("list"), X.assign(day=X.day.astype(str)).to_dict("records")):
        assert_close(loaded(rows), expected, atol=1e-10)
    assert_close(torch.cat([loaded(record) for record in records]), expected, atol=1e-10)
    assert_close(loaded({key: records[0][key] for key in reversed(X.columns)}), expected[:1], atol=1e-10)


def test_odd_dicts_are_named(models):
    model, row = models[1], bookings(1, 2)[0].to_dict("records")[0]
    without = {name: cell for name, cell in row.items() if name != "nights"}
    with pytest.warns(tb.ModelWarning, match='row 1 lacks "nights"'):
        assert_close(model([row, without])[1:], model(row | {"nights": None}), atol=1e-10)
    for rows, message in [
        (without, "nights"),
        ([row, 3], "row 1 is a int"),
        (row | {"day": "last Tuesday"}, '"day" must hold dates'),
        (row | {"lead": np.inf}, "lead"),
        ({"lead": [1, 2], "room": ["suite"]}, "differ in length"),
    ]:
        with pytest.raises(tb.InputError, match=message):
            model(rows)


def test_the_saved_additive_member_keeps_its_effects_and_says_what_is_approximate(device, tmp_path):
    X, y = bookings(300, 3)
    fitted = tb.Ensemble().to(device).fit(X, y + 3 * X.lead)
    tb.save(fitted, tmp_path / "once.safetensors")
    tb.save(tb.load(tmp_path / "once.safetensors"), tmp_path / "twice.safetensors")
    whole, lean = fitted.members["additive"], tb.load(tmp_path / "twice.safetensors").members["additive"]
    for name, effect in whole.effects().items():
        assert_close(lean.effects()[name].values, effect.values, atol=1e-9)
        assert_close(lean.effects()[name].standard_errors, effect.standard_errors, 1e-3)
        assert_close(lean.explain(X)[name], whole.explain(X)[name], atol=1e-9)
    with pytest.warns(tb.ModelWarning, match="approximate"):
        (low, high), (least, most) = lean.interval(X), whole.interval(X)
        assert lean.sample(X, 3).isfinite().all() and lean.log_evidence().isfinite()
    assert_close(high - low, most - least, 0.35)
