"""The simulated device refuses what CUDA refuses, and nothing else."""

import copy
import sys

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import LinearRegression
from torch import nn
from torch.nn import functional

from tools import second_device
from tools.children import Child
from tools.second_device import NAME

simulated = pytest.mark.second_device
HOST = torch.randn(4, 4, generator=torch.Generator().manual_seed(0))
ROWS = torch.tensor([0, 2])


def assigned(x, place, value):
    x = x.clone()
    x[place] = value
    return x


def lstm_gradient(x, training, output=lambda y, state: y):
    torch.manual_seed(0)
    lstm = nn.LSTM(4, 3, batch_first=True).to(x.device).train(training)
    output(*lstm(x[None])).sum().backward()
    return lstm.weight_hh_l0.grad


@torch.inference_mode(False)  # which also turns autograd's threads on
def trained(x):
    torch.manual_seed(0)
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.Flatten()]
    model = nn.Sequential(*layers, nn.LayerNorm(8), nn.Linear(8, 2))
    model = copy.deepcopy(model.to(x.device))
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    for _ in range(5):
        optimizer.zero_grad()
        loss = model(torch.stack([x, x.T])[:, None]).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimizer.step()
    return loss


def zeroed_through_a_view(x):
    x = x.clone()
    x[1].zero_()
    return x


def cpu_generator(x):
    return {"device": x.device, "generator": torch.Generator()}


ILLEGAL = {
    "add": lambda x: x + HOST,
    "one element": lambda x: x + torch.ones(1),
    "cat": lambda x: torch.cat([x, HOST]),
    "stack scalars": lambda x: torch.stack([x[0, 0], HOST[0, 0]]),
    "product": lambda x: x @ HOST,
    "device index": lambda x: HOST[ROWS.to(x.device)],
    "device mask": lambda x: HOST[x > 0],
    "index_select": lambda x: x.index_select(0, ROWS),
    "gather": lambda x: x.gather(0, ROWS[None]),
    "put": lambda x: assigned(x, ROWS, HOST[:2]),
    "write to a scalar": lambda x: torch.tensor(1.0).add_(x.sum()),
    "where": lambda x: torch.where(HOST > 0, x, x),
    "masked_fill": lambda x: x.masked_fill(HOST > 0, 0),
    "searchsorted": lambda x: torch.searchsorted(HOST[0], x[0]),
    "numpy": lambda x: x.numpy(),
    "asarray": np.asarray,
    "mean of a list": lambda x: np.mean([x[0, 0], x[0, 1]]),
    "plot": lambda x: plt.plot(x[0]),
    "imshow": plt.imshow,
    "pandas": pd.DataFrame,
    "scikit-learn": lambda x: LinearRegression().fit(x, HOST[0]),
    "randn": lambda x: torch.randn(3, **cpu_generator(x)),
    "randperm": lambda x: torch.randperm(3, **cpu_generator(x)),
    "multinomial": lambda x: x.abs().multinomial(
        1, generator=torch.Generator()
    ),
    "integer mm": lambda x: x.long() @ x.long(),
    "integer mv": lambda x: x.long() @ x.long()[0],
    "integer einsum": lambda x: torch.einsum("ij,jk", x.long(), x.long()),
    "lstsq": lambda x: torch.linalg.lstsq(x, x, driver="gelsd"),
    "histogram": lambda x: torch.histogram(x, 4),
    "linear": lambda x: nn.Linear(4, 2)(x),
    "convolution": lambda x: nn.Conv2d(1, 1, 1)(x[None, None]),
    "embedding": lambda x: nn.Embedding(4, 2).to(x.device)(ROWS),
    "cross-entropy": lambda x: functional.cross_entropy(x[:2], ROWS),
    "lstm in evaluation mode": lambda x: lstm_gradient(x, False),
    "its state": lambda x: lstm_gradient(x, False, lambda y, state: state[0]),
}
LEGAL = {
    "scalar": lambda x: x * torch.tensor(2.0) + 1,
    "numbers": lambda x: 2**x + (1 - x) + x // 2 + x % 2,
    "CPU index": lambda x: x[ROWS],
    "CPU mask": lambda x: x[HOST > 0],
    "scalar index": lambda x: HOST[ROWS.to(x.device)[1]].to(x.device),
    "copy to a slice": lambda x: assigned(x, 0, HOST[0]),
    "put a number": lambda x: assigned(x, ROWS, 1.0),
    "tolist": lambda x: x.new_tensor(x.tolist()),
    "list of scalars": lambda x: torch.tensor([x[0, 0], x[0, 1]]).to(x.device),
    "view": zeroed_through_a_view,
    "casts": lambda x: x.T.double().clone().cpu().to(x.device, torch.half),
    "conjugate": lambda x: (x * 1j).conj().clone().cpu().imag.to(x.device),
    "resize": lambda x: x.clone().resize_(5, 4)[:4],
    "out": lambda x: torch.add(x, 1, out=x.new_empty(0)),
    "training": trained,
    "lstm": lambda x: lstm_gradient(x, True),
    "fft": lambda x: torch.fft.ifft2(torch.fft.fft2(x).conj()).imag,
    "svd": torch.linalg.svdvals,
    "eigh": lambda x: torch.linalg.eigvalsh(x @ x.T),
    "pinv": torch.linalg.pinv,
    "solve": lambda x: torch.linalg.solve(x, x),
    "cdist": lambda x: torch.cdist(x, x),
    "quantile": lambda x: x.quantile(0.3),
    "vmap": torch.func.vmap(torch.func.grad(lambda x: x.sin().sum())),
    "arange": lambda x: torch.arange(4, device=x.device) * x,
    "eye": lambda x: torch.eye(4, device=x.device),
    "attention": lambda x: functional.scaled_dot_product_attention(
        *[x[None, None]] * 3, is_causal=True
    ),
    "bits": lambda x: (x.bfloat16().view(torch.int16) >> 1) & 3 | 1,
    "unique": lambda x: x.round().unique(),
    "where": lambda x: torch.where(x > 0, x, 0.0),
}


def is_refused(operation, x):
    try:
        operation(x)
    except (RuntimeError, TypeError):
        return True
    return False


def test_what_cuda_refuses_is_refused(other_device):
    x = HOST.to(other_device)
    assert [n for n, f in ILLEGAL.items() if not is_refused(f, x)] == []


def test_the_cpu_refuses_none_of_that():
    assert [n for n, f in ILLEGAL.items() if is_refused(f, HOST)] == []
    plt.close("all")


def test_what_cuda_allows_gives_the_values_of_the_cpu(other_device):
    x = HOST.to(other_device)
    found = {name: operation(x) for name, operation in LEGAL.items()}
    expected = {name: operation(HOST) for name, operation in LEGAL.items()}
    assert {each.device for each in found.values()} == {x.device}
    tolerance = 1e-6 if other_device == NAME else 1e-2
    torch.testing.assert_close(
        found, expected, check_device=False, atol=tolerance, rtol=tolerance
    )
    assert other_device in repr(x)


def test_tied_weights_stay_tied(other_device):
    first, second = nn.Linear(4, 4), nn.Linear(4, 4)
    second.weight = weight = first.weight
    nn.Sequential(first, second).to(other_device)
    assert first.weight is second.weight is weight
    first(HOST.to(other_device)).sum().backward()
    assert weight.grad.device.type == other_device
    first.cpu()
    assert weight.is_cpu


def test_the_device_has_a_random_stream_of_its_own(other_device):
    def drawn(device):
        torch.manual_seed(0)
        return torch.randn(8, device=device).tolist()

    assert drawn(other_device) == drawn(other_device) != drawn("cpu")


@simulated
@pytest.mark.parametrize(
    "outside",
    [
        lambda x, rows: x[rows],
        lambda x, rows: functional.embedding(rows, x),
        lambda x, rows: x.gather(0, rows[None]),
        lambda x, rows: functional.cross_entropy(x[:2], rows),
    ],
)
def test_an_index_out_of_range_cannot_be_caught(outside):
    from tools.second_device import rules

    with (
        pytest.raises(RuntimeError, match="caught in vain"),
        second_device.installed() as device,
        pytest.raises(RuntimeError, match="device-side assert"),
    ):
        outside(HOST.to(device), ROWS.to(device) + 9)
    rules.fatal.clear()


@simulated
def test_the_meter_counts_launches_waits_time_and_memory():
    from tools.second_device import meter

    running = meter.start()
    x = torch.ones(512, 512).to(NAME)
    assert (running.counts["launches"], running.counts["waits"]) == (1, 1)
    for dtype, speed in [(torch.float32, 4e12), (torch.float64, 2.2e11)]:
        y = x.to(dtype)
        running.counts.clear()
        y @ y.T
        assert (running.counts["launches"], running.counts["waits"]) == (1, 0)
        seconds = running.counts["kernel_seconds"]
        assert seconds == pytest.approx(2 * 512**3 / speed)
    # x, y and one product: the earlier product was freed.
    assert running.peak_bytes == 5 * x.nbytes
    for waiting in (lambda: x.sum().item(), x.cpu, lambda: x[x > 0]):
        running.counts.clear()
        waiting()
        assert running.counts["waits"] == 1


def test_nothing_leaks_out_of_the_child():
    if second_device.obstacle():
        pytest.skip(second_device.obstacle())

    def state():
        return (
            str(torch.accelerator.current_accelerator()),
            torch.autograd._engine_run_backward.__name__,
            hasattr(torch, NAME),
            torch.Tensor.numpy.__qualname__,
            functional.scaled_dot_product_attention.__name__,
        )

    def state_with_the_device():
        with second_device.installed():
            return state()

    inside = Child(state_with_the_device).result()
    assert all(a != b for a, b in zip(inside, state(), strict=True))


@pytest.mark.skipif(
    sys.platform != "linux"
    or torch.cuda.is_available()
    or not torch.__version__.startswith("2.13."),
    reason="the second device is written for torch 2.13 on Linux, with no GPU",
)
def test_it_is_not_skipped_where_it_should_work():
    assert second_device.obstacle() is None


@pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(),
    reason="another obstacle comes first",
)
def test_a_torch_that_cannot_have_it_is_named(monkeypatch):
    monkeypatch.delattr(
        "torch.utils.backend_registration"
        "._setup_privateuseone_for_python_backend",
        raising=False,
    )
    reason = second_device.obstacle.__wrapped__()
    assert f"cannot be installed on torch {torch.__version__}" in reason


@simulated
@pytest.mark.xfail(strict=True, reason="planted, and must reach pytest")
def test_a_fault_in_the_fork_fails_the_test():
    HOST.to(NAME) + HOST


@simulated
def test_freeing_device_memory_is_the_simulations_own_time(monkeypatch):
    from tools.second_device import meter

    class SlowToFree:
        def __del__(self):
            clock[0] += 5

    clock = [0]
    monkeypatch.setattr(meter.time, "thread_time", lambda: clock[0])
    running = meter.start()
    x = HOST.to(NAME)
    x.untyped_storage().bytes = SlowToFree()
    del x
    assert running.counts["simulation_seconds"] == 5
