import io
from hashlib import sha256

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

from icml25 import data
from icml25.core import draw
from icml25.data import hub


def serve_table(server, repository, folder, columns):
    name = f"{folder}/test-00000-of-00001.parquet"
    revision = hub._DATA_SETS[repository]["revision"]
    path = f"/datasets/{repository}/resolve/{revision}/{name}"
    server.files[path] = pd.DataFrame(columns).to_parquet()
    # Newer clients ask for the file again, by its commit.
    server.files[path.replace(revision, "a" * 40)] = server.files[path]
    return server.files[path]


@pytest.mark.parametrize(
    ("load", "source", "column", "shape"),
    [
        (data.mnist, ("ylecun/mnist", "mnist"), "image", (28, 28)),
        (data.cifar10, ("uoft-cs/cifar10", "plain_text"), "img", (32, 32, 3)),
    ],
)
def test_parquet_images(server, load, source, column, shape):
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    png = io.BytesIO()
    Image.fromarray(pixels).save(png, "png")
    cells = [{"bytes": png.getvalue(), "path": "a.png"}] * 2
    serve_table(server, *source, {column: cells, "label": [7, 3]})
    server.fault = "truncated"
    with pytest.raises(data.DownloadError, match="truncated or corrupt"):
        load("test")
    server.fault = None
    with pytest.warns(UserWarning, match="reads whole, and is used"):
        images, labels = load("test")
    assert labels.tolist() == [7, 3]
    found = images[1].permute(1, 2, 0).squeeze(-1) * 255
    assert np.allclose(found, pixels)
    assert load("test", stand_in=True)[0].shape[1:] == images.shape[1:]


def test_the_released_cache_still_serves(server, cache):
    folder = cache / "datasets/Salesforce--wikitext/main/wikitext-2-raw-v1"
    folder.mkdir(parents=True)
    table = pd.DataFrame({"text": [" = A = \n"]})
    table.to_parquet(folder / "test-00000-of-00001.parquet")
    with pytest.warns(UserWarning, match="SHA-256"):
        assert data.wikitext("test") == [" = A = \n"]


@pytest.mark.filterwarnings("error:.*SHA-256")
def test_wikitext_is_split_into_articles_not_sections(server, monkeypatch):
    lines = ["", " = A = \n", " a\n", " = = Part = = \n", " = B = \n", " b\n"]
    name = "Salesforce/wikitext"
    file = serve_table(server, name, "wikitext-2-raw-v1", {"text": lines})
    monkeypatch.setitem(hub._DATA_SETS[name], "test", sha256(file).hexdigest())
    assert data.wikitext("test") == ["".join(lines[:4]), "".join(lines[4:])]
    with pytest.raises(ValueError, match="split 'validation'"):
        data.wikitext("validation")


def test_windows_are_disjoint_pieces_of_one_text():
    def tokenizer(text, **_):
        return {"input_ids": [int(word) for word in text.split()]}

    texts = [" ".join(map(str, range(s, s + 23))) for s in (0, 100, 200)]
    options = {"length": 5, "generator": draw.generator(0)}
    windows = data.token_windows(tokenizer, texts, count=12, **options)
    assert windows.shape == (12, 5)
    assert (windows.diff() == 1).all()
    assert len(windows.unique()) == 60
    with pytest.raises(ValueError, match="hold 12 windows"):
        data.token_windows(tokenizer, texts, count=13, **options)


@pytest.mark.parametrize("name", sorted({*data.MODELS} - {"resnet-50"}))
def test_stand_ins_run_offline_and_repeat(name, cache):
    tokenizer = data.load_tokenizer(name, stand_in=True)
    batch = tokenizer(["Paris wants peace", "A"], padding=True)
    assert tokenizer.unk_token_id not in batch["input_ids"][0]
    tokens = torch.tensor(batch["input_ids"])
    extra = {"decoder_input_ids": tokens} if "t5" in name else {}
    first, second = (
        data.load_model(name, stand_in=True)(tokens, **extra)[0] for _ in "ab"
    )
    assert torch.equal(first, second)
    assert not cache.exists()


def test_the_resnet_stand_in_gives_imagenet_logits_offline(cache):
    images = draw.uniform(2, 3, 64, 64, generator=draw.generator(0))
    first, second = (
        data.load_model("resnet-50", stand_in=True)(images).logits for _ in "ab"
    )
    assert first.shape == (2, 1000)
    assert torch.equal(first, second)
    assert not torch.equal(*first)
    assert not cache.exists()


@pytest.mark.parametrize("stand_in", [False, True])
def test_an_image_model_has_no_tokenizer(stand_in, cache):
    with pytest.raises(ValueError, match="resnet-50 does not read text"):
        data.load_tokenizer("resnet-50", stand_in=stand_in)
    assert not cache.exists()


def test_a_model_fetches_no_kernels_unless_asked(tmp_path, monkeypatch):
    data.load_model("gpt2", stand_in=True).save_pretrained(tmp_path)
    monkeypatch.setattr(data.models, "model_folder", lambda _: tmp_path)
    assert not data.load_model("gpt2").train().use_kernels
    assert data.load_model("gpt2", use_kernels=True).use_kernels
