"""`make full`, on small notebooks and made-up reports."""

import pkgutil
from functools import partial

import pytest

from tools import cost, records, second_device
from tools.chapters import Chapter, trials
from tools.children import Child
from tools.full import modelling, report
from tools.full.shortcuts import SHORTCUTS, Shortcuts

TRIAL = """\
# %%
from dataclasses import dataclass

import torch

from icml25 import core, data


@dataclass
class Sizes:
    repeats: int = 64
    split: tuple = (16, 32)


run = core.setup()
sizes = run.choose(quick=Sizes(), full=Sizes(), smoke=Sizes())
x = torch.ones(3).to(run.device)
for _ in range(7 + 3 * sizes.repeats + sum(sizes.split)):
    x = x + 1
"""


@pytest.fixture
def toy(tmp_path):
    if second_device.obstacle():
        pytest.skip(second_device.obstacle())
    source = tmp_path / "book/part/toy_trial.py"
    source.parent.mkdir(parents=True)
    source.write_text(TRIAL, "utf-8")
    return Chapter(source)


def test_two_thin_runs_give_the_launches_of_a_whole_one(toy):
    whole = Child(partial(cost.measure, [], (toy, "quick"))).result()
    thin = Shortcuts(thin=("repeats", "split"), by=16)
    assert modelling.model(toy, thin)["launches"] == whole.counts["launches"]
    assert whole.counts["launches"] > 7 + 3 * 64 + 48


PREDICTIONS = """
from icml25 import nets

made, layer = [], torch.nn.Linear(3, 3).to(run.device)
layer.register_forward_hook(lambda *_: made.append(1))
for rows in [4, 9] * 25:
    assert len(nets.predict(layer, x.expand(rows, 3))) == rows
"""


def test_sampled_calls_cost_what_all_of_them_would(toy):
    toy.source.write_text(TRIAL + PREDICTIONS, "utf-8")
    whole = Child(partial(cost.measure, [], (toy, "quick"))).result()
    # The first and the tenth, of each of two shapes.
    toy.source.write_text(f"{TRIAL}{PREDICTIONS}assert sum(made) == 4", "utf-8")
    found = modelling.model(toy, Shortcuts(sampled=("icml25.nets.predict",)))
    assert found["launches"] == whole.counts["launches"]


def test_a_call_that_is_made_makes_all_of_its_own(toy):
    training = """
from icml25 import nets

made, layer = [], torch.nn.Linear(3, 3).to(run.device)
layer.register_forward_hook(lambda *_: made.append(1))
w = x.clone().requires_grad_()
loss = lambda _: (w * nets.predict(layer, x[None]).clone()).sum()
nets.train(loss, torch.optim.SGD([w], 0.1), steps=3)
assert len(made) == 3
"""
    toy.source.write_text(TRIAL + training, "utf-8")
    both = Shortcuts(sampled=("icml25.nets.train", "icml25.nets.predict"))
    assert not modelling.model(toy, both)["failures"]


def test_training_can_be_left_uncut(toy):
    training = """
from icml25 import nets

seen, w = [], x.clone().requires_grad_()
sgd = torch.optim.SGD([w], 0.1)
nets.train(lambda step: seen.append(step) or w.sum(), sgd, steps=9)
assert len(seen) == 9
"""
    toy.source.write_text(TRIAL + training, "utf-8")
    assert modelling.model(toy, Shortcuts())["failures"]
    assert not modelling.model(toy, Shortcuts(cut=None))["failures"]


def test_made_up_images_are_as_many_as_the_real_ones(toy):
    ask = "assert data.mnist('test')[0].shape == (10_000, 1, 28, 28)"
    toy.source.write_text(TRIAL + ask, "utf-8")
    found = modelling.model(toy, Shortcuts(made_up=("MNIST",)))
    assert (found["made_up"], found["failures"]) == (("MNIST",), [])


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """Store a report for a real trial, elsewhere, and return its table."""
    monkeypatch.setattr(report, "path", lambda t: tmp_path / f"{t.slug}.json")

    def shown(trial, entry):
        report.save(trial, entry)
        return report.markdown([trial])

    return shown


def test_a_run_shows_the_verdicts_that_differ_from_quick(stored):
    (trial,) = trials("toploc")
    assert "Neither run nor modelled" in report.markdown([trial])
    claims = records.load(trial)[0]["claims"]
    run = {"cpu_seconds": 600, "peak_mb": 2048, "claims": claims}
    assert "| 10 | 2,048 | held | none |" in stored(trial, {"run": run})
    (headline,) = (claim for claim in claims if claim["headline"])
    headline["verdict"] = "not held"
    changed = f"| not held | `{headline['id']}`: not held |"
    assert stored(trial, {"run": run}).endswith(changed)


@pytest.mark.parametrize(
    ("seconds", "failures", "fits"),
    [
        ([600, 1440], [], "yes"),
        ([600, 1440], ["a cell raised"], "perhaps: undercounted"),
        ([600, 1441], [], "perhaps"),
        ([600, 1441], ["a cell raised"], "perhaps: undercounted"),
        ([1501, 3000], [], "no"),
    ],
)
def test_a_model_fits_only_if_all_its_range_does(
    stored, seconds, failures, fits
):
    model = {"t4_seconds": seconds, "failures": failures, "made_up": []}
    model |= {"cpu_seconds": 6000, "host_seconds": 60, "peak_mb": 1}
    model |= {"launches": 0}
    assert stored(trials("toploc")[0], {"model": model}).endswith(f"| {fits} |")


@pytest.mark.parametrize(
    ("launches", "ending"),
    [
        (0, "| 30.0 to 30.0 | 1 | no |"),
        (10**7, "| 21.3 to 30.0 | 1 | perhaps |"),
    ],
)
def test_the_simulations_own_time_alone_never_rules_a_trial_out(
    stored, launches, ending
):
    model = {"t4_seconds": [100, 250], "failures": [], "made_up": []}
    model |= {"cpu_seconds": 6000, "host_seconds": 1800, "peak_mb": 1}
    shown = stored(
        trials("toploc")[0], {"model": model | {"launches": launches}}
    )
    assert shown.endswith(ending)


@pytest.mark.parametrize("text", ["{", "[]", '{"format_version": 2}'])
def test_a_damaged_or_newer_report_is_refused_by_name(stored, text):
    (trial,) = trials("toploc")
    report.path(trial).write_text(text, "utf-8")
    with pytest.raises(ValueError, match=r"toploc\.json is no report"):
        report.load(trial)


def test_every_shortcut_is_for_a_trial():
    assert set(SHORTCUTS) <= {trial.slug for trial in trials()}


def test_every_sampled_function_exists():
    for shortcuts in SHORTCUTS.values():
        assert all(callable(pkgutil.resolve_name(x)) for x in shortcuts.sampled)
