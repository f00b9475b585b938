"""Pretrained models, pinned by revision and checksum in ``models.json``."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib import resources
from logging import LogRecord
from pathlib import Path
from typing import Any

import torch

from icml25.core import checks
from icml25.data import stand_ins
from icml25.data.cache import has_checksum
from icml25.data.hub import hub_file

_PINS: dict[str, dict[str, Any]] = json.loads(
    resources.files("icml25.data").joinpath("models.json").read_text("utf-8")
)
#: The names that :func:`load_model` takes. All read text but ``resnet-50``.
MODELS = tuple(_PINS)


def load_model(
    name: str,
    *,
    device: torch.device | str = "cpu",
    dtype: torch.dtype = torch.float32,
    stand_in: bool = False,
    **options: Any,
) -> Any:
    """Return a fresh copy of one of :data:`MODELS`, in evaluation mode.

    ``options``, such as ``attn_implementation``, go to transformers. There
    ``use_kernels`` is off by default: on a GPU it would replace some layers by
    code from the Hub, which we neither pin nor test.
    ``resnet-50`` takes images standardised by ImageNet's channel statistics.
    """
    import transformers  # slow to import, and several chapters never need it

    pin = _pin(name)
    loader = getattr(transformers, pin["loader"])
    if stand_in:
        model = stand_ins.model(name, loader, pin["stand_in"], **options)
        return model.to(device, dtype).eval()
    folder = model_folder(name)
    options.setdefault("use_kernels", False)
    with _quietly():
        model = loader.from_pretrained(
            folder, dtype=dtype, local_files_only=True, **options
        )
    return model.to(device).eval()


def load_tokenizer(name: str, *, stand_in: bool = False) -> Any:
    """Return a model's tokenizer. One with no padding token pads with EOS."""
    from transformers import AutoTokenizer

    pin = _pin(name)
    if "tokenizer.json" not in pin["sha256"]:
        raise ValueError(f"{name} does not read text, so it has no tokenizer")
    if stand_in:
        return stand_ins.tokenizer(pin["stand_in"]["model_type"])
    folder = model_folder(name, weights=False)
    tokenizer = AutoTokenizer.from_pretrained(folder, local_files_only=True)
    if tokenizer.pad_token is None:
        tokenizer.pad_token = tokenizer.eos_token
    return tokenizer


def model_folder(name: str, *, weights: bool = True) -> Path:
    """Fetch and verify a model's files, and return their folder."""
    pin = _pin(name)
    paths = [
        hub_file(
            pin["repository"],
            filename,
            revision=pin["revision"],
            is_sound=has_checksum(sha256),
        )
        for filename, sha256 in pin["sha256"].items()
        if weights or not filename.endswith(".safetensors")
    ]
    return paths[0].parent


def _pin(name: str) -> dict[str, Any]:
    return _PINS[checks.one_of("model", name, MODELS)]


@contextmanager
def _quietly() -> Iterator[None]:
    # transformers would leave a bar in the notebook for a load of a second,
    # and a notice that Flan-T5's weights are untied, as they should be.
    from huggingface_hub import constants
    from huggingface_hub.utils import (
        are_progress_bars_disabled,
        disable_progress_bars,
    )
    from transformers.utils import logging

    def is_news(record: LogRecord) -> bool:
        return "tie_word_embeddings" not in record.getMessage()

    logger = logging.get_logger("transformers.modeling_utils")
    with ExitStack() as undo:
        logger.addFilter(is_news)
        undo.callback(logger.removeFilter, is_news)
        # The switch is huggingface_hub's too, and warns if that is forced.
        is_free = constants.HF_HUB_DISABLE_PROGRESS_BARS is None
        if is_free and logging.is_progress_bar_enabled():
            if are_progress_bars_disabled():
                undo.callback(disable_progress_bars)
            logging.disable_progress_bar()
            undo.callback(logging.enable_progress_bar)
        yield
