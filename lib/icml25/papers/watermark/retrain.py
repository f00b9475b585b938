"""Train the cached key, or train a key for hours in the paper's three phases.

python -m icml25.papers.watermark.retrain FILE
python -m icml25.papers.watermark.retrain FOLDER --phases A B C
"""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from icml25 import data
from icml25.core import draw
from icml25.papers.watermark.long_run import train_in_phases
from icml25.papers.watermark.method import Key
from icml25.papers.watermark.schemes import Rollout, breaks, write
from icml25.papers.watermark.training import KEYS, pretrained_key, train

TEXTS, LENGTH, STEPS, EDIT_RATE = 512, 64, 3000, 0.8
LONG_RUN_PROMPTS = 20_000


def early_prompts(tokenizer: Any, count: int, generator: Any) -> torch.Tensor:
    """Return prompts from before 2001; the chapter uses later ones."""
    earlier = data.speeches(since=1930)[: -len(data.speeches(since=2001))]
    return data.token_windows(
        tokenizer, earlier, count=count, length=10, generator=generator
    )


def cached_text(model: Any, tokenizer: Any) -> Rollout:
    """Continue the early prompts, without a mark."""
    generator = draw.generator(0, "checkpoint text")
    prompts = early_prompts(tokenizer, TEXTS, generator)
    options: dict[str, Any] = {"length": LENGTH, "banned": breaks(tokenizer)}
    parts = [
        vars(write(model, rows, **options, generator=generator)).values()
        for rows in prompts.split(128)
    ]
    return Rollout(*map(torch.cat, zip(*parts, strict=True)))


def trained_key(model: Any, tokenizer: Any, cache: Rollout) -> Key:
    """Train a key on ``cache``, with edits, and print the losses."""
    generator = draw.generator(0, "checkpoint")
    table = model.get_input_embeddings().weight
    key = Key(table, generator=generator, tokenizer=tokenizer)
    losses = train(
        key, cache, steps=STEPS, edit_rate=EDIT_RATE, generator=generator
    )
    print("Loss by tenths:", *(f"{x.mean():.3f}" for x in losses.chunk(10)))
    return key


def to_bfloat16(model: Any) -> None:
    """Round a model in place, with its logits centred so that they lose less.

    GPT-2's logits lie far below zero, where bfloat16 is coarse. A softmax
    ignores what they share, so the mean row comes off the output layer.
    """
    if getattr(model.config, "final_logit_softcapping", None):
        raise ValueError("model caps its logits, so they cannot be centred")
    head = model.get_output_embeddings()
    head.weight = torch.nn.Parameter(head.weight - head.weight.mean(dim=0))
    model.to(torch.bfloat16)


def long_run(
    folder: str,
    *,
    model: str = "distilgpt2",
    prompts: Path | None = None,
    start: str | None = None,
    device: str = "cpu",
    bfloat16: bool = False,
    **options: Any,
) -> None:
    """Load what the command names, and train in phases."""
    if model in data.MODELS:
        writer, tokenizer = data.load_model(model), data.load_tokenizer(model)
    else:
        writer = AutoModelForCausalLM.from_pretrained(
            model, dtype="float32", use_kernels=False
        )
        tokenizer = AutoTokenizer.from_pretrained(model)
    table = writer.to(device).get_input_embeddings().weight
    if start in KEYS:
        options["start"] = pretrained_key(table, start)
    elif start is not None:
        options["start"] = Key.load(table, start)
    if prompts is None:
        generator = draw.generator(0, "long run")
        texts: Any = early_prompts(tokenizer, LONG_RUN_PROMPTS, generator)
    else:
        lines = prompts.read_text("utf-8-sig").splitlines()
        texts = [line for line in lines if line.strip()]
    if bfloat16:
        to_bfloat16(writer)
    train_in_phases(writer, tokenizer, texts, folder, **options)


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(
        description="Train a key.", argument_default=argparse.SUPPRESS
    )
    parser.add_argument("target", help="the key's file, or a long run's folder")
    add = parser.add_argument_group("a long run").add_argument
    add("--phases", type=int, nargs=3, help="the steps of each phase")
    add("--start", help="a key's file, or 'cached'; default: a new key")
    add("--model", help="a Hugging Face name or folder; default: distilgpt2")
    add("--prompts", type=Path, help="a text file, with a prompt on each line")
    for name in ("batch", "length", "held-out", "validate-every", "seed"):
        add(f"--{name}", type=int)
    add("--lr", type=float)
    add("--device")
    add("--bfloat16", action="store_true", help="faster, where it is built in")
    options = vars(parser.parse_args(arguments))
    target = options.pop("target")
    if "phases" in options:
        long_run(target, **options)
    elif options:
        parser.error("these options are for a long run, which needs --phases")
    else:
        both = data.load_model("distilgpt2"), data.load_tokenizer("distilgpt2")
        trained_key(*both, cached_text(*both)).save(target, half=True)


if __name__ == "__main__":
    main()
