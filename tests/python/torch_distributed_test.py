"""Two processes train one model under DistributedDataParallel, on one device."""

import pytest
from torch_support import DEVICE, torch

from fusewright.torch import backend


def make():
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 600), torch.nn.GELU(), torch.nn.Linear(600, 600), torch.nn.LayerNorm(600)
    return torch.nn.Sequential(*layers, torch.nn.Linear(600, 1)).to(DEVICE), torch.randn(2, 4, 8).to(DEVICE)


def train(run, x):
    optimizer = torch.optim.SGD(run.parameters(), 0.002)
    for _ in range(3):
        optimizer.zero_grad()
        run(x).square().mean().backward()
        optimizer.step()


def work(rank, folder):
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/store", rank=rank, world_size=2)
    model, x = make()
    parallel = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=1)  # so that the graph is split
    train(torch.compile(parallel, backend=backend), x[rank])
    torch.save(model.state_dict(), folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()


@pytest.mark.skipif(not torch.distributed.is_available(), reason="PyTorch lacks its distributed part")
def test_both_end_where_one_process_would(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.multiprocessing.spawn(work, (tmp_path,), nprocs=2)
    model, x = make()
    train(model, x)
    for rank in range(2):
        torch.testing.assert_close(torch.load(tmp_path / f"{rank}.pt"), model.state_dict(), atol=1e-4, rtol=1e-4)
