"""Transformers is the oracle for parameter counts."""

import pytest

pytest.importorskip("torch")
pytest.importorskip("transformers")

from servesim import Server
from servesim.deployment.deployment import Deployment
from tests.model.architectures import ARCHITECTURES, count_parameters, seeded_config


@pytest.mark.parametrize("model_type", ARCHITECTURES)
def test_the_weights_are_those_that_transformers_builds(model_type, tmp_path):
    for seed in range(3):
        config = seeded_config(model_type, seed)
        config.save_pretrained(tmp_path)
        (pool,) = Deployment(Server(model=str(tmp_path), gpu="b300", max_model_len=512)).pools
        assert pool.memory.weights / 2 == pytest.approx(count_parameters(config), rel=0.003)
