import json
import os
import subprocess
import sys

import pytest

from ppgeo.training.checkpoint import read_state

RANK_SCRIPT = """
import json, os, signal, sys
from ppgeo.cli import main
from ppgeo.training import loop, run_folder

step = loop._Loop._step
run_folder.FILE_SYNC_SECONDS = 0.2

def watched(self, stream, lr):
    stage = self.folder.name
    if f"{os.environ['RANK']} {stage} {self.state.step}" == os.environ.get("DIE"):
        os.kill(os.getpid(), signal.SIGKILL)
    batches = [next(stream) for _ in range(self.plan.accumulate)]
    step(self, iter(batches), lr)
    frames = [frame for batch in batches for frame in batch["frame"][:, 0].tolist()]
    with open(f"{sys.argv[1]}/rank{os.environ['RANK']}.jsonl", "a") as notes:
        print(json.dumps([stage, frames, sum(p.double().sum().item() for p in self.task.parameters())]), file=notes)

loop._Loop._step = watched
sys.exit(main(sys.argv[2:]))
"""
# Its last layers take no part in the feature maps, and get no gradient.
TINY = ("--init", "random:test_efficientnet", "--batch-size", 2, "--accumulate", 2, "--checkpoint-every", 1, "--json")


@pytest.fixture
def launch(tmp_path, free_port):
    (tmp_path / "rank.py").write_text(RANK_SCRIPT)

    def start(machine, *pretrain, die=""):
        """`machine` is 0 or 1 of two, or None for both ranks on one."""
        arguments = ["-m", "accelerate.commands.launch", "--multi_gpu", "--num_processes", 2]
        arguments += ["--main_process_ip", "127.0.0.1", "--main_process_port", free_port]
        arguments += [] if machine is None else ["--num_machines", 2, "--machine_rank", machine]
        environment = os.environ | {"ACCELERATE_USE_CPU": "true", "CUDA_VISIBLE_DEVICES": "", "DIE": die}
        environment["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
        command = [sys.executable, *map(str, [*arguments, tmp_path / "rank.py", tmp_path, "pretrain", *pretrain])]
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)

    return start


def assert_disjoint_samples_and_equal_weights(folder, stages):
    first, second = (
        [json.loads(line) for line in (folder / f"rank{n}.jsonl").read_text().splitlines()] for n in (0, 1)
    )
    assert [row[0] for row in first] == stages and [row[2] for row in first] == [row[2] for row in second]
    for stage in set(stages):
        frames = [frame for row in first + second if row[0] == stage for frame in row[1]]
        assert len(set(frames)) == len(frames) == 8 * stages.count(stage)


def test_two_ranks_share_one_shard(tmp_path, shards, launch):
    assert len(list(shards.glob("*.tar"))) == 1
    out, err = launch(None, shards, "--out", tmp_path / "run", "--steps", 2, *TINY).communicate(timeout=240)
    assert out and json.loads(out)["motion"]["steps"] == 2, err[-3000:]
    assert_disjoint_samples_and_equal_weights(tmp_path, ["geometry"] * 2 + ["motion"] * 2)


@pytest.mark.slow
def test_a_killed_machine_ends_the_job_and_one_rank_continues_it(tmp_path, shards, launch, command):
    pretrain = (shards, "--out", tmp_path / "run", "--stage", "geometry", "--epochs", 0.25, *TINY)
    machines = [launch(machine, *pretrain, die="1 geometry 2") for machine in (0, 1)]
    errors = [machine.communicate(timeout=240)[1] for machine in machines]
    assert all(machine.returncode for machine in machines) and "another rank has gone" in errors[0], errors[0][-3000:]
    assert_disjoint_samples_and_equal_weights(tmp_path, ["geometry"] * 2)
    assert read_state(tmp_path / "run/geometry").samples == 16
    command("pretrain", *pretrain[:-1])
    state = read_state(tmp_path / "run/geometry")
    assert state.finished and state.samples == 16 + 4 * (state.step - 2) > 16


def test_machines_must_share_the_run_folder(tmp_path, shards, launch):
    machines = [launch(machine, shards, "--out", tmp_path / f"run{machine}", *TINY) for machine in (0, 1)]
    assert all("shared file system" in machine.communicate(timeout=240)[1] for machine in machines)
