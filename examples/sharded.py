"""Random walks that no one rank holds: `torchrun --nproc-per-node=2 examples/sharded.py`."""

import os

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Shard

import dimwise as dw

dist.init_process_group("gloo")
mesh = init_device_mesh("cpu", (int(os.environ["WORLD_SIZE"]),))

# Each rank makes its own stretch of time, for 16 walks.
torch.manual_seed(dist.get_rank())
steps = DTensor.from_local(torch.randn(200_000, 16), mesh, [Shard(0)])

walks = dw.cumsum(steps, 0)  # each rank sends a total for each walk, and the result stays sharded
(speeds,) = dw.gradient(walks, dim=0)  # up to four rows
deviation, farthest = dw.std(steps), dw.norm(walks, torch.inf)  # a few numbers

if dist.get_rank() == 0:
    print(f"walks: {tuple(walks.shape)}, of which this rank has {tuple(walks.to_local().shape)}")
    print(f"speeds: {speeds.placements}")
    print(f"deviation of the steps: {deviation.item():.2f}; farthest point: {farthest.item():.0f}")
dist.barrier()
dist.destroy_process_group()
