"""The stored sample of each format, on the CPU. tests/gpu/trading also goes on training from them."""

from types import SimpleNamespace

import pytest
from support.trading import SAMPLE_BARS, SAMPLE_FOLDER, SAMPLES, small
from trading.errors import InputError
from trading.results import Metrics, Round


def restored_state(name, settings):
    """A real trainer needs a GPU, so this one only keeps the state that the reader hands it."""
    from trading.checkpoint import Checkpoints

    state = {}
    trainer = SimpleNamespace(settings=settings, restore=state.update)
    Checkpoints(SAMPLE_BARS, settings, {}).restore(trainer, SAMPLE_FOLDER / name)
    return state


@pytest.mark.parametrize("name", SAMPLES)
def test_stored_checkpoint_opens_whole(name, torch_on_cpu):
    import torch
    from trading import gpu
    from trading.agents import new_agent
    from trading.checkpoint import stored_flags
    from trading.curiosity import Curiosity

    path, settings = SAMPLE_FOLDER / name, SAMPLES[name]
    assert stored_flags(path) == settings.flags | {"data": "bars.csv"}
    state = restored_state(name, settings)
    stored = torch.load(path, map_location="cpu", weights_only=True)["trainer"]
    torch.testing.assert_close(state, stored, rtol=0, atol=0)

    # Each part still has the layout that the example's own classes give it.
    agent = new_agent(settings, gpu.generator(0))
    agent.restore(state)
    parts = agent.state()
    if settings.curiosity:
        curiosity = Curiosity(settings)
        on_cpu = {"generator": curiosity.state()["generator"]}  # a GPU's has another size
        curiosity.restore(state["curiosity"] | on_cpu)
        parts["curiosity"] = curiosity.state() | {"generator": state["curiosity"]["generator"]}
    assert stored.keys() - parts.keys() == {"generator", "rounds", "traded"}
    torch.testing.assert_close(parts, {key: stored[key] for key in parts}, rtol=0, atol=0)
    (round_,), ((table, *_),) = state["rounds"], state["traded"]
    assert (Round(*round_).model_error > 0) == (settings.curiosity > 0)
    assert table.shape == (2, len(Metrics._fields))


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"algorithm": "ppo"}, "--algorithm dqn, not ppo"),
        ({"curiosity": 1}, "--curiosity 0.0, not 1"),
    ],
)
def test_format_1_is_dqn_with_no_curiosity(flags, words, torch_on_cpu):
    with pytest.raises(InputError, match=words):
        restored_state("trading-1.pt", small(**SAMPLES["trading-1.pt"].flags | flags))
