import inspect
from dataclasses import asdict, fields

import pytest

from kge_pyg import InputError, fit, tune
from kge_pyg.predictor.configure import select_active_settings
from kge_pyg.training.settings import Settings

SETTINGS = Settings(8, 1, 8, 8)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"dim": 0}, "'dim' to be at least 1"),
        ({"dim": 2.5}, "an integer"),
        ({"lr": float("nan")}, "finite"),
        ({"n3": "much"}, "got 'much'"),
        ({"dropout": 1}, "less than 1"),
        ({"neighbours": 0}, "-1 or at least 1"),
        ({"frugal": "no"}, "true or false"),
        ({"loss": "hinge"}, "one of softmax, margin"),
        ({"options": 3}, "the decoder's arguments"),
        ({"epoch": 3}, "no option 'epoch'. Did you mean 'epochs'"),
    ],
)
def test_invalid_override_raises(overrides, message):
    with pytest.raises(InputError, match=message):
        SETTINGS.apply_overrides(overrides)


def test_overrides_merge_decoder_options():
    settings = SETTINGS.apply_overrides({"options": {"squared": True, "p_norm": 2}})
    assert settings.apply_overrides({"options": {"p_norm": 1}}).options == {"squared": True, "p_norm": 1}
    assert settings.apply_overrides({"options": {}}) == settings


@pytest.mark.parametrize("function", [fit, tune])
def test_signature_and_docstring_list_every_setting(function, planted, tmp_path):
    for field in fields(Settings):
        assert field.name in inspect.signature(function).parameters
        assert f"    {field.name}: " in function.__doc__
    with pytest.raises(InputError, match=r"^\w+ has no option 'batchsize'. Did you mean 'batch_size'\?$"):
        function(planted, out=tmp_path, batchsize=3)


@pytest.mark.parametrize(
    ("encoder_name", "active_names"),
    [
        ("table", {"lr"}),
        ("gcn", {"lr", "layers"}),
        ("sage", {"lr", "layers", "aggr"}),
        ("path", {"layers", "frontier"}),
    ],
)
def test_active_settings_depend_on_encoder(encoder_name, active_names):
    names = select_active_settings(SETTINGS, encoder_name).keys()
    assert names & {"lr", "layers", "aggr", "frontier"} == active_names


def test_fit_accepts_all_settings_of_a_table_model(planted):
    settings = fit(planted, "transe", dim=4, epochs=0.2).settings
    assert fit(planted, "transe", **asdict(settings)).settings == settings
