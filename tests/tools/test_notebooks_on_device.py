"""`make second-device` and `make cost`, on small notebooks."""

import runpy
import sys
from functools import partial

import pytest

from tools import cost, second_device
from tools.chapters import Chapter
from tools.children import Child, ChildError
from tools.second_device.__main__ import check

START = """\
# %%
import matplotlib.pyplot as plt
import numpy as np
import torch

from icml25 import core, nets

run = core.setup()
x = torch.ones(3).to(run.device)
"""
TRAINING = """\
model = nets.mlp([3, 2]).to(run.device)
steps, seen = 9, []
losses = nets.train(
    lambda step: model(x).square().sum(),
    torch.optim.SGD(model.parameters(), lr=0.01),
    steps=steps,
    after_step=lambda step: seen.append(x.sum().item()),
)
assert losses.shape == (steps,)
models = [nets.mlp([3, 2]).to(run.device) for _ in range(2)]
losses = nets.train_together(
    models,
    lambda model: model(x).sum(),
    [()] * steps,
    lambda weights: torch.optim.SGD(weights, lr=0.01),
    steps=steps,
)
assert losses.shape == (2, steps)
for _ in core.progress(range(steps), "own"):
    x = x + 1
"""


@pytest.fixture
def notebook(tmp_path):
    if second_device.obstacle():
        pytest.skip(second_device.obstacle())
    (tmp_path / "book/part").mkdir(parents=True)

    def write(slug, *cells):
        source = tmp_path / f"book/part/{slug}.py"
        source.write_text("\n# %%\n".join([START, *cells]), "utf-8")
        return Chapter(source)

    return write


def test_a_planted_fault_fails_its_notebook_alone(notebook):
    planted = {
        "numpy": ("np.nanmean(x)", "can't convert a device tensor"),
        "mixed": ("x + torch.arange(3)", "other is on the CPU"),
        "caught": (
            "try:\n    x[torch.tensor([7])]\nexcept Exception:\n    pass",
            "device-side assert",
        ),
        "drawn_late": (
            "figure, ax = plt.subplots()\nax.plot([1, 2, 3])[0].set_ydata(x)\n"
            "core.show_figure(figure, 'A line')",
            "can't convert a device tensor",
        ),
        # The event is only announced: nothing is looked up.
        "online": (
            "import sys\nsys.audit('socket.getaddrinfo', 'a.invalid', 1)",
            "offline",
        ),
    }
    sound = notebook("sound", "assert run.stand_in and not x.is_cpu")
    faulty = [notebook(slug, cell) for slug, (cell, _) in planted.items()]
    found = dict(each.split(":", 1) for each in check([*faulty, sound], 2))
    assert set(found) == set(planted)
    for slug, (_, cause) in planted.items():
        assert cause in found[slug]
    assert 'numpy.py", line 12' in found["numpy"]


def cost_of(chapter, scale):
    return Child(partial(cost.measure, ["own"], (chapter, scale))).result()


def test_cut_loops_are_extrapolated_to_the_counts_of_whole_ones(notebook):
    chapter = notebook("toy", TRAINING, "assert len(seen) == steps")
    whole, cut = cost_of(chapter, "quick"), cost_of(chapter, "full")
    assert (whole.counts["loops_cut"], cut.counts["loops_cut"]) == (0, 3)
    assert cut.counts["waits"] == whole.counts["waits"] > 9
    assert cut.counts["launches"] == whole.counts["launches"]
    assert cut.t4_seconds == pytest.approx(whole.t4_seconds, rel=0.01)
    assert whole.failures == []
    assert cut.failures == ["the cell at line 33 raised AssertionError()"]
    assert f"3 | {whole.counts['launches']:,} | " in cut.cells()


def test_a_classifiers_training_is_cut(notebook):
    cell = (
        "from icml25 import nets\n"
        "model = torch.nn.Linear(1, 2).to(run.device)\n"
        "nets.train_classifier(model, x[:, None], 0 * x.long(), epochs=20)"
    )
    cut = cost_of(notebook("toy", cell), "full")
    assert (cut.counts["loops_cut"], cut.failures) == (1, [])


LONG_RUN = """
from pathlib import Path
from icml25.nets import resuming

resuming.run(
    "run", {}, {}, advance=lambda _: x + 1, validate=lambda _: {"m": 0.0},
    export=lambda name, path, _: path.touch(), steps=50, validate_every=10,
    best_from=20,
)
assert Path("run/m-best.safetensors").exists()
"""


def test_a_long_run_that_is_cut_still_leaves_its_files(notebook):
    chapter = notebook("toy", LONG_RUN)
    whole, cut = cost_of(chapter, "quick"), cost_of(chapter, "full")
    assert (cut.counts["loops_cut"], cut.failures) == (1, [])
    assert cut.counts["launches"] == whole.counts["launches"] >= 50


def test_the_command_prints_a_row_and_calls_it_modelled(
    notebook, monkeypatch, capfd
):
    chapter = notebook("toy", "x + 1")
    monkeypatch.setattr("tools.chapters.notebooks", lambda selection: [chapter])
    monkeypatch.setattr("tools.scripts.import_ahead", lambda: None)
    monkeypatch.setattr(sys, "argv", ["cost", "toy", "--scale", "quick"])
    monkeypatch.delitem(sys.modules, "tools.cost")
    runpy.run_module("tools.cost", run_name="__main__", alter_sys=True)
    printed = capfd.readouterr().out
    assert printed.startswith("Modelled")
    assert "| toy | quick | 0 | 2 | 1 | 0.0 to 0.0 | 0 |" in printed


def test_an_error_that_no_cut_explains_gives_no_cost(notebook):
    with pytest.raises(ChildError, match="ZeroDivisionError"):
        cost_of(notebook("toy", "1 / 0"), "full")
