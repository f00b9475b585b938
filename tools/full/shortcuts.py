"""Which trials are modelled at `full` scale, and what makes each countable."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Shortcuts:
    """How a trial's `full` scale is made short enough to be counted.

    Attributes:
        cut: Labels of loops to cut, beside those of the trainers. With
            ``None``, not even those are cut.
        thin: Fields of its sizes that count samples or repeats.
        by: They are divided by this, and then by half of it.
        sampled: Functions of whose many like calls only a few are made.
        made_up: Data sets for which noise of the same size stands in.
    """

    cut: tuple[str, ...] | None = ()
    thin: tuple[str, ...] = ()
    by: int = 2
    sampled: tuple[str, ...] = ()
    made_up: tuple[str, ...] = ()


def _of(module: str, names: str) -> tuple[str, ...]:
    return tuple(f"icml25.{module}.{name}" for name in names.split())


_CIFAR, _MNIST = ("CIFAR-10",), ("MNIST",)
_SENTENCES = ("sentences", "twin_sentences", "single_swaps")
#: The trials that are not run whole.
SHORTCUTS = {
    "farms": Shortcuts(
        thin=("passages", "images"), by=32, made_up=("WikiText-2", *_CIFAR)
    ),
    "field_matching": Shortcuts(thin=("threes",), by=50),
    "graph_tickets": Shortcuts(),
    "logic_ood": Shortcuts(made_up=_MNIST),
    "metakan": Shortcuts(
        sampled=(
            *_of("nets", "accuracy predict"),
            "torch.optim.swa_utils.update_bn",
        ),
        made_up=_MNIST + _CIFAR,
    ),
    "mixcem": Shortcuts(thin=("split",), by=50, made_up=_MNIST),
    "neuron_explanations": Shortcuts(thin=("inputs", "searched"), by=16),
    "refusal_cones": Shortcuts(
        sampled=_of(
            "papers.refusal_cones",
            "toy.teach fast.find_cones find_direction difference_in_means "
            "says retain_kl refusal_score dependence streams",
        )
    ),
    "semantic_dependency": Shortcuts(
        thin=(*_SENTENCES, "mistakes", "successes"), by=40
    ),
    "sparse_inference": Shortcuts(cut=("sparse coding", "searching")),
    # The history that `train_prompts` returns needs a row for every step.
    "spectral_prompts": Shortcuts(
        cut=None,
        thin=("train", "prompted", "test", "audited"),
        by=100,
        sampled=_of("papers.spectral_prompts", "train_prompts audit"),
        made_up=_CIFAR,
    ),
    "state_tracking": Shortcuts(
        sampled=_of("papers.state_tracking", "predict_states probe_map")
    ),
    "toploc": Shortcuts(
        thin=("prompts", "tested"),
        by=32,
        sampled=_of("papers.toploc", "generate"),
    ),
    "unlearning": Shortcuts(
        sampled=_of("nets", "train logits")
        + _of(
            "papers.unlearning",
            "path_patching causal_tracing attribution_patching "
            "residual_streams latent_guesses is_answered",
        )
    ),
    # Fewer texts would not fill the paraphraser's batches.
    "watermark": Shortcuts(thin=("length",), by=25),
}
