"""An encoder and a wrapper model that are defined only in this file work through the public functions."""

import pytest
import torch
from torch_geometric.nn import RGCNConv

from kge_pyg import InputError, evaluate, fit, load, tune
from kge_pyg.nn import ENCODERS, Encoder, Predictor
from kge_pyg.nn.predictor import find_predictor_class

SHORT_RUN = {"dim": 16, "epochs": 4, "batch_size": 190}


@pytest.fixture
def encoder_class():
    class RGCNEncoder(Encoder, name="test-rgcn"):
        default_settings = {"encoder_dim": 6, "layers": 2, "shared_lr": 0.01}  # noqa: RUF012
        setting_names = ("aggr",)

        def __init__(self, in_channels, hidden_channels, num_layers, num_relations, aggr="mean"):
            super().__init__(in_channels, hidden_channels, num_layers, num_relations)
            sizes = [in_channels] + [hidden_channels] * (num_layers - 1)
            self.convs = torch.nn.ModuleList(
                RGCNConv(size, hidden_channels, num_relations, aggr=aggr) for size in sizes
            )

        def forward(self, x, edge_index, edge_type):
            assert edge_type.max() == self.num_relations - 1
            for conv in self.convs:
                x = conv(x, edge_index, edge_type).relu()
            return x

    yield RGCNEncoder
    ENCODERS.pop("test-rgcn", None)


def test_registered_encoder_trains_saves_and_loads(encoder_class, planted, tmp_path):
    model = fit(
        planted, encoder="test-rgcn", aggr="max", layers=1, out=tmp_path, **SHORT_RUN | {"epochs": 25}
    )
    assert evaluate(model)["mrr"] > 0.4 and model.predictor.encoder.widen.weight.any()
    loaded = load(tmp_path)
    gnn = loaded.predictor.encoder.gnn
    assert type(gnn) is encoder_class and loaded.encoder == "test-rgcn"
    assert [(conv.out_channels, conv.num_relations, conv.aggr) for conv in gnn.convs] == [(6, 6, "max")]
    assert evaluate(loaded) == evaluate(model)
    assert evaluate(fit(planted, start=loaded))["mrr"] > 0.4

    del ENCODERS["test-rgcn"]
    with pytest.raises(InputError, match=r"needs the encoder test-rgcn.*import its class"):
        load(tmp_path)


def test_registered_encoder_is_tuned(encoder_class, planted, tmp_path):
    model = tune(planted, encoder=encoder_class, out=tmp_path / "model", trials=3, neighbours=5, **SHORT_RUN)
    assert (model.encoder, model.settings.layers, model.settings.neighbours) == ("test-rgcn", 2, 5)
    baseline = fit(planted, encoder="test-rgcn", neighbours=5, **SHORT_RUN)
    assert model.validation["mrr"] >= baseline.validation["mrr"]
    assert (tmp_path / "model.trials").read_text().count('"param_name":"shared_lr"') == 2


def test_built_instance_of_registered_encoder_loads_without_module(encoder_class, planted, tmp_path):
    model = fit(planted, encoder=encoder_class(5, 8, 1, 6, "max"), epochs=1, out=tmp_path)
    assert evaluate(load(tmp_path)) == evaluate(model)


@pytest.mark.parametrize("name", ["table", "path", "gcn"])
def test_builtin_encoder_name_cannot_be_registered(name):
    with pytest.raises(InputError, match="built-in encoder"):
        type("Duplicate", (Encoder,), {}, name=name)


def test_wrapper_predictor_is_saved_and_loaded_by_its_config_key(planted_model, tmp_path):
    class NegatedPredictor(Predictor, config_key="negated"):
        def __init__(self, base):
            super().__init__(base.num_entities, base.num_relations)
            self.base = base

        def get_config(self):
            return super().get_config() | {"negated": self.base.get_config()}

        @classmethod
        def from_config(cls, config, context):
            base_config = config["negated"]
            return cls(
                find_predictor_class(base_config).from_config(base_config, context.select_submodule("base"))
            )

        def forward(self, head, relation, tail):
            return -self.base(head, relation, tail)

    planted_model.save(tmp_path)
    model, ids = load(tmp_path), planted_model.graph.test.T
    model.predictor = NegatedPredictor(model.predictor)
    model.save(tmp_path)
    assert torch.equal(load(tmp_path).predictor(*ids), -planted_model.predictor(*ids))
