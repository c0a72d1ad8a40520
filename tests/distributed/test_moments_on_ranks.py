"""dimwise.Moments on three gloo processes that talk over loopback. Each runs this file."""

import copy
import datetime
import os
import pickle
import subprocess
import sys
from pathlib import Path

import pytest
import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.checkpoint import checkpoint

import dimwise as dw

RANKS = 3
STORED = Path(__file__).parents[1] / "interface/stored"


def test_on_three_ranks(tmp_path):
    environment = os.environ | {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    logs, ranks = [tmp_path / f"{rank}.log" for rank in range(RANKS)], []
    try:
        for rank, log in enumerate(logs):
            with log.open("w") as file:
                command = [sys.executable, __file__, str(tmp_path), str(rank)]
                ranks.append(subprocess.Popen(command, env=environment, stderr=file))
        codes = [process.wait(600) for process in ranks]
    finally:
        for process in ranks:
            process.kill()
    assert not any(codes), "\n".join(log.read_text()[-3000:] for log in logs)


def batch(step, rank=None):
    """Each rank has its own mean and its own number of rows."""
    rank = dist.get_rank() if rank is None else rank
    generator = torch.Generator().manual_seed(10 * step + rank)
    return torch.randn(4 + rank, 2, dtype=torch.float64, generator=generator) + 10 * rank


def assert_holds(moments, steps, ranks=range(RANKS)):
    data = torch.cat([batch(step, rank) for step in steps for rank in ranks])
    assert moments.count().tolist() == [len(data)] * 2
    found, expected = (moments.var(), moments.mean()), torch.var_mean(data, 0)
    torch.testing.assert_close(found, expected, rtol=1e-13, atol=0)


def gathered(value):
    values = [None] * RANKS
    dist.all_gather_object(values, value)
    return values


def refused(cause):
    return pytest.raises(RuntimeError, match=rf"(?s){cause}.*sync=True")


class Model(torch.nn.Module):
    def __init__(self, **options):
        super().__init__()
        self.moments, self.linear = dw.Moments(2, **options), torch.nn.Linear(2, 1).double()

    def forward(self, x):
        return self.linear(x - self.moments.update(x).mean()).sum()


def check_sync_under_ddp():
    model = Model(sync=True, order=4)
    ddp = DistributedDataParallel(model)
    for step in range(3):
        ddp(batch(step)).backward()
        model.moments.load_state_dict(model.moments.all_reduced().state_dict())
    model.moments.update(batch(3)[: 0 if dist.get_rank() else None])
    model.moments.update(batch(3)[: None if dist.get_rank() else 0])
    checkpoint(model, batch(4), use_reentrant=False).backward()
    torch.compile(model, backend="aot_eager", fullgraph=True)(batch(5))
    assert_holds(model.moments, range(6))
    assert all(torch.equal(state, model.moments.state) for state in gathered(model.moments.state))
    for other in (copy.deepcopy(model.moments), pickle.loads(pickle.dumps(model.moments))):
        assert_holds(other.update(batch(6)), range(7))

    own = dw.Moments(2, order=4).update(batch(6))
    with pytest.raises(RuntimeError, match=r"Merge other.all_reduced"):
        model.moments.merge(own)
    assert_holds(model.moments.merge(own.all_reduced()), range(7))


def check_sync_alone():
    moments = dw.Moments(2, sync=True)
    for step in range(3):
        moments = moments.update(batch(step)).all_reduced()
    assert_holds(moments, range(3))

    if dist.get_rank() == 1:
        moments.reset()
    with pytest.raises(RuntimeError, match="every rank must hold the same data"):
        moments.update(batch(3))
    with pytest.raises(RuntimeError, match="every rank must hold the same data"):
        moments.all_reduced()


def check_ddp_without_sync():
    for backend in (None, "aot_eager"):
        model = Model()
        ddp = DistributedDataParallel(torch.compile(model, backend=backend) if backend else model)
        ddp(batch(0)).backward()
        if dist.get_rank() == 0:
            ddp(batch(1))
        else:
            with refused("DistributedDataParallel"):
                ddp(batch(1))
            with refused("DistributedDataParallel"):
                model.moments.mean()
        with refused("DistributedDataParallel"):
            model.moments.all_reduced()

    model = Model()  # The first rank has no data, and so no mark on what it broadcasts.
    if dist.get_rank():
        model.moments.update(batch(0))
    DistributedDataParallel(model)
    with refused("DistributedDataParallel"):
        model.moments.all_reduced()

    model = Model()
    ddp = DistributedDataParallel(model, broadcast_buffers=False)
    for step in range(2):
        ddp(batch(step)).backward()
        assert_holds(model.moments.all_reduced(), range(step + 1))
    assert_holds(model.moments, range(2), [dist.get_rank()])


def check_checkpoints(folder):
    import torch.distributed.checkpoint as dcp  # noqa: PLC0415
    from torch.distributed.checkpoint import state_dict as whole  # noqa: PLC0415

    def restored(sync):
        saved, loaded = (DistributedDataParallel(Model(sync=sync)) for _ in range(2))
        saved(batch(0)).backward()
        dcp.save(whole.get_model_state_dict(saved), checkpoint_id=folder / str(sync))
        entries = whole.get_model_state_dict(loaded)
        dcp.load(entries, checkpoint_id=folder / str(sync))
        return loaded, entries

    loaded, entries = restored(sync=True)
    whole.set_model_state_dict(loaded, entries)
    loaded(batch(1)).backward()
    assert_holds(loaded.module.moments.all_reduced(), range(2))

    loaded, entries = restored(sync=False)
    with refused("torch.distributed.checkpoint"):  # which has written to the buffers already
        loaded.module.moments.all_reduced()
    try:
        Model().load_state_dict(entries)
        error = ""
    except RuntimeError as raised:
        error = str(raised)
    assert sum("sync=True" in each for each in gathered(error)) == RANKS - 1

    resumed = dw.Moments(2)  # from a checkpoint of each rank's own
    resumed.load_state_dict(dw.Moments(2).update(batch(0)).state_dict())
    assert_holds(resumed.update(batch(1)).all_reduced(), range(2))


def check_history_is_not_counted_again():
    def loaded(source):
        moments = dw.Moments(2)
        moments.load_state_dict(source.state_dict())
        return moments

    def history():
        return dw.Moments(2).update(batch(0)).all_reduced()

    for moments in (
        loaded(history()),
        loaded(history()).update(batch(1)),
        loaded(loaded(history()).update(batch(1))),
        history().update(batch(1)).update(batch(2)),
        dw.Moments(2).update(batch(1)).merge(history()),
        dw.Moments(2).merge(history()),
    ):
        with refused("counted once for each"):
            moments.all_reduced()
    assert_holds(moments.reset().update(batch(1)).all_reduced(), [1])

    total = history()
    assert_holds(loaded(total.merge(dw.Moments(2).update(batch(1)).all_reduced())), range(2))
    on_one_rank = total if dist.get_rank() == 1 else dw.Moments(2)
    assert_holds(on_one_rank.update(batch(2)).all_reduced(), range(3))

    total = dw.Moments(2)
    for part in gathered(dw.Moments(2).update(batch(0))):
        total.merge(part)
    assert_holds(total, [0])


def check_groups():
    members = [0, 1] if dist.get_rank() < 2 else [2]
    group, _ = dist.new_subgroups_by_enumeration([[0, 1], [2]])
    moments = copy.deepcopy(dw.Moments(2, sync=True, process_group=group)).update(batch(0))
    assert_holds(moments.all_reduced(), [0], members)
    with pytest.raises(ValueError, match="leave group out"):
        moments.all_reduced(dist.group.WORLD)
    unpickled = pickle.loads(pickle.dumps(moments))
    assert_holds(unpickled, [0], members)
    with pytest.raises(RuntimeError, match="cannot be pickled"):
        unpickled.update(batch(1))

    across, _ = dist.new_subgroups_by_enumeration([[0, 2], [1]])
    total = dw.Moments(2).update(batch(0)).all_reduced(group).all_reduced(across)
    assert_holds(total, [0], [0, 1] if dist.get_rank() == 1 else range(RANKS))


def check_the_stored_share():
    share, moments = torch.load(STORED / "moments-2.pt", weights_only=True), dw.Moments(3)
    if dist.get_rank() == 1:
        moments.load_state_dict(share)
        assert moments.update(torch.ones(3)).count().tolist() == [21] * 3
    else:
        with refused("rank 1 of 3"):
            moments.load_state_dict(share)


if __name__ == "__main__":
    folder = Path(sys.argv[1])
    dist.init_process_group(
        "gloo",
        store=dist.FileStore(str(folder / "store"), RANKS),
        rank=int(sys.argv[2]),
        world_size=RANKS,
        timeout=datetime.timedelta(seconds=200),
    )
    check_sync_under_ddp()
    check_sync_alone()
    check_ddp_without_sync()
    check_checkpoints(folder)
    check_history_is_not_counted_again()
    check_groups()
    check_the_stored_share()
    dist.barrier()
    dist.destroy_process_group()
