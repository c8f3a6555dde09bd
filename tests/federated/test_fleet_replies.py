"""The server's rounds, against scripted vehicles in this process."""

import json
import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from flwr.supercore.task_identity import TaskIdentity
from hypothesis import given
from hypothesis import strategies as st

import ppgeo
from ppgeo.core import serialization
from ppgeo.federated import client_pool, weights
from ppgeo.federated import server as federated_server
from ppgeo.federated.client import Vehicle
from ppgeo.finetune.starting_point import StartingPoint

REPORT = {
    "outputs": [0, 1],
    "mean": [0.0, 5.0],
    "spread": [0.1, 1.0],
    "straight": 0.0,
    "leftwards": 1,
    "interval": 0.1,
    "sizes": [72, 128, 64, 96],
    "view": [0.0, 1.0, 0.0, 1.0, 0.8, 1.2, 0.5, 0.3, 0.3],
    "typical_depth": 0.0,
}


class ScriptedVehicle:
    """Training sets every weight to `value`. `spoil` changes the replies to the tasks in `spoiled`."""

    def __init__(self, frames, value, spoiled=(), spoil=None):
        self.frames = frames
        self.value = value
        self.spoiled = spoiled
        self.spoil = spoil
        self.tasks = []

    def answer(self, request):
        task = json.loads(request["order"]["json"])["task"]
        self.tasks.append(task)
        scores = {"loss": self.value, "steering_rmse": self.value, "constant_rmse": 1.0, "validation-examples": 10}
        metrics = REPORT if task == "prepare" else scores
        reply = RecordDict({"metrics": MetricRecord(metrics | {"num-examples": self.frames})})
        if task == "train":
            received = request["weights"].to_torch_state_dict()
            reply["weights"] = ArrayRecord({name: torch.full_like(t, self.value) for name, t in received.items()})
        if task in self.spoiled:
            self.spoil(reply)
        return reply


class ScriptedGrid:
    def __init__(self, vehicles):
        self.vehicles = dict(enumerate(vehicles, 11))

    def get_nodes(self):
        return [SimpleNamespace(node_id=node, name=f"vehicle-{node - 10}") for node in self.vehicles]

    def push_messages(self, messages):
        self.requests = {message.object_id: message for message in messages}
        for identifier, message in self.requests.items():
            message.metadata.__dict__["_message_id"] = identifier  # As Flower's own grid does.
        return list(self.requests)

    def pull_messages(self, waiting):
        return [
            Message(self.vehicles[request.metadata.dst_node_id].answer(request.content), reply_to=request)
            for request in self.requests.values()
        ]


@pytest.fixture
def run_fleet(tmp_path, monkeypatch):
    """Runs the server, and returns its history and the stored weights of the head."""
    monkeypatch.setattr(client_pool, "POLL_SECONDS", 0)
    for name in ("task_id", "run_id", "node_id"):
        monkeypatch.setattr(TaskIdentity, f"_{name}", 1)

    def run(*vehicles, rounds=1):
        config = ppgeo.FederateConfig(rounds=rounds)
        encoder = ppgeo.load_encoder("random:small_cnn")
        pool = client_pool.ClientPool(ScriptedGrid(vehicles), config.timeout, lambda: None)
        state = federated_server._FederatedTrainer(pool, StartingPoint(encoder, None, None), config, tmp_path).run()
        head = serialization.under("head.", serialization.read_tensors(tmp_path / "last.safetensors", "model").tensors)
        return state.history, torch.cat([t.flatten() for t in head.values() if t.is_floating_point()]).numpy()

    return run


def metric(name, value):
    return lambda reply: reply["metrics"].update({name: value})


def no_metric(name):
    return lambda reply: reply["metrics"].pop(name)


def first_array(change):
    def spoil(reply):
        name = next(iter(reply["weights"]))
        reply["weights"][name] = change(reply["weights"][name].numpy().copy())

    return spoil


def with_one(value):
    def change(array):
        array.flat[-1] = value
        return Array(array)

    return first_array(change)


BAD_UPDATES = {
    "nan": with_one(math.nan),
    "infinity": with_one(math.inf),
    "shape": first_array(lambda array: Array(array[None])),
    "float64": first_array(lambda array: Array(array.astype(np.float64))),
    "integers": first_array(lambda array: Array(array.astype(np.int32))),
    "text": first_array(lambda array: Array(array.astype(str))),
    "cut short": first_array(lambda array: Array("float32", array.shape, "numpy.ndarray", Array(array).data[:-3])),
    "missing array": lambda reply: reply["weights"].popitem(),
    "extra array": lambda reply: reply["weights"].update({"more": Array(np.zeros(1, np.float32))}),
    "no weights": lambda reply: reply.pop("weights"),
    "second weights": lambda reply: reply.update({"more": reply["weights"]}),
    "no metrics": lambda reply: reply.pop("metrics"),
    "metrics of text": lambda reply: reply.update({"metrics": ConfigRecord({"loss": "low"})}),
    **{f"no {name}": no_metric(name) for name in ("num-examples", "validation-examples", "loss", "steering_rmse")},
    **{f"frames {value}": metric("num-examples", value) for value in (0, -400, math.nan, 10**15, 5000, [100])},
    **{f"validation frames {value}": metric("validation-examples", value) for value in (0, -20, 0.5, 10**15)},
    **{f"loss {value}": metric("loss", value) for value in (math.nan, -1.0, [1.0])},
    **{f"rmse {value}": metric("steering_rmse", value) for value in (math.inf, -1.0, 1e200)},
}
BAD_REPORTS = {
    "empty": lambda reply: reply.clear(),
    **{f"no {name}": no_metric(name) for name in (*REPORT, "num-examples")},
    **{
        f"{name} {value}": metric(name, value)
        for name, values in {
            "num-examples": (0, -400, 10**15),
            "outputs": ([], [1, 0], [0, 0], [0, 99], [0.0, 1.0], 0),
            "mean": ([0.0], [math.nan, 0.0], [1e200, 0.0]),
            "spread": ([0.0, 1.0], [-1.0, 1.0]),
            "straight": (math.inf,),
            "leftwards": (7,),
            "interval": (0.0, 1e9),
            "sizes": ([72, 128], [0, 128, 64, 96], [72, 128, 10**6, 96], [72, 128, 1, 1], [72, 128, 64, 96, 5]),
            "view": ([0.0] * 9, [0.0, 1.0, 0.0, 1.0, *[0.0] * 5], REPORT["view"][:8]),
            "typical_depth": (-1.0,),
        }.items()
        for value in values
    },
}


def test_the_stored_weights_are_the_mean_by_frames(run_fleet):
    _, head = run_fleet(ScriptedVehicle(100, 1.0), ScriptedVehicle(300, 5.0))
    np.testing.assert_allclose(head, 4.0)


@pytest.mark.parametrize("fault", BAD_UPDATES)
def test_a_bad_update_is_left_out_of_its_round(run_fleet, caplog, fault):
    faulty = ScriptedVehicle(100, 50.0, ["train"], BAD_UPDATES[fault])
    history, head = run_fleet(faulty, ScriptedVehicle(100, 1.0), ScriptedVehicle(300, 5.0))
    np.testing.assert_allclose(head, 4.0)
    assert [row["vehicles"] for row in history] == [2, 3] and history[0]["loss"] == 3.0
    assert caplog.text.count("vehicle-1: ") == caplog.text.count("left out") == 1


def test_bad_scores_are_left_out_of_the_last_validation(run_fleet):
    faulty = ScriptedVehicle(100, 1.0, ["validate"], metric("loss", math.nan))
    history, _ = run_fleet(faulty, ScriptedVehicle(100, 3.0))
    assert [(row["vehicles"], row["loss"]) for row in history] == [(2, 2.0), (1, 3.0)]


@pytest.mark.parametrize("fault", BAD_REPORTS)
def test_a_vehicle_with_a_bad_report_does_not_train(run_fleet, caplog, fault):
    faulty = ScriptedVehicle(100, 50.0, ["prepare"], BAD_REPORTS[fault])
    _, head = run_fleet(faulty, ScriptedVehicle(100, 1.0))
    np.testing.assert_allclose(head, 1.0)
    assert set(faulty.tasks) == {"prepare"} and "vehicle-1: " in caplog.text


@pytest.mark.parametrize("task", ["prepare", "train", "validate"])
def test_the_run_stops_with_one_line_when_every_reply_is_bad(run_fleet, task):
    with pytest.raises(ppgeo.UserError, match="every vehicle's reply was refused"):
        run_fleet(ScriptedVehicle(100, 1.0, [task], metric("num-examples", -1)))


def test_a_vehicle_that_restarts_with_the_same_key_is_prepared_again(run_fleet, clip):
    class Restarting(ScriptedVehicle):
        def answer(self, request):
            reply = super().answer(request)
            return Vehicle(clip).answer(request) if len(self.tasks) == 3 else reply

    vehicle = Restarting(100, 1.0)
    history, _ = run_fleet(vehicle, rounds=2)
    assert vehicle.tasks == ["prepare", "train", "train", "prepare", "train", "validate"] and len(history) == 3


@given(st.integers(0, 135), st.binary(max_size=8))
def test_damaged_arrays_are_refused_or_load_as_finite_weights(position, damage):
    whole = Array(np.ones(2, np.float32))
    data = whole.data[:position] + damage + whole.data[position + 4 :]
    tensors = {"weight": torch.full((2,), math.nan)}
    try:
        weights.unpack_weights(ArrayRecord({"weight": Array(whole.dtype, whole.shape, whole.stype, data)}), tensors)
    except ppgeo.UserError:
        assert data != whole.data and tensors["weight"].isnan().all()
    else:
        assert tensors["weight"].isfinite().all()
