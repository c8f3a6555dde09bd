"""Do our networks, loss and metrics give what the reference code gives? Fails if any differs by over 1e-4."""

import argparse
import ast
import json
import sys
import tempfile
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np
import torch
import torchvision
from reference import import_reference
from torch.nn import functional

import ppgeo
from ppgeo.core.hardware import to_float
from ppgeo.datasets.shards.clips import Clips
from ppgeo.datasets.shards.reader import Shards
from ppgeo.datasets.synthetic.drive import SyntheticDrive
from ppgeo.depth.metrics import depth_metrics
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.weights import load_weights, read_model
from ppgeo.pose.metrics import snippet_ate, to_steps
from ppgeo.pose.network import MotionNet
from ppgeo.pretrain.initialise import stored_geometry
from ppgeo.pretrain.losses.clip import clip_loss
from ppgeo.pretrain.recipes import PAPER
from ppgeo.pretrain.tasks.geometry import GeometryTask

TOLERANCE = 1e-4


def gap(ours, theirs):
    ours, theirs = (torch.as_tensor(values).detach() for values in (ours, theirs))
    return float((ours - theirs).abs().max() / theirs.abs().max())


def motion_of(axis_angle, translation):
    return torch.cat([axis_angle[:, 0, 0], translation[:, 0, 0]], 1)


def against_ppgeo(checkout, folder):
    ppgeo.ingest(SyntheticDrive(3, size=(180, 320)).write(folder / "drive.mp4"), folder / "shards")
    shards = Shards(folder / "shards")
    batch = Clips(shards, 3).read([2, 14])
    clips = to_float(batch["frames"])
    inputs = {
        (kind, offset, scale): functional.avg_pool2d(clips[:, offset + 1], 2**scale).contiguous()
        for kind in ("color", "color_aug")
        for offset in (-1, 0, 1)
        for scale in range(4)
    }
    code = import_reference(checkout, "model").model
    model, student = code.Monodepth(1, 2), code.MotionNet()
    for head in (model.pose_decoder, student.motion_decoder):
        head.net[3].bias.data.normal_()  # Enough motion for the warp to matter.
    state = model.eval().state_dict(prefix="model.") | student.eval().state_dict(prefix="motionnet.")
    torch.save({"state_dict": state}, folder / "lightning.ckpt")
    # The fault: its grid is scaled for align_corners=True. Its tie-breaking noise is switched off too.
    with (
        mock.patch.object(functional, "grid_sample", partial(functional.grid_sample, align_corners=True)),
        mock.patch.object(torch, "randn", torch.zeros),
    ):
        outputs, losses = model.forward_stage1(inputs)
        second = model.forward_stage2(inputs, *student(inputs))[1]["loss"] * 4  # It divides by four scales but has one.

    geometry = stored_geometry(read_model(folder / "lightning.ckpt", "geometry"), shards.recordings)
    loss, _ = GeometryTask(geometry, PAPER, shards.recordings, 0).eval()(batch)
    disparities, motion, _, camera = geometry(clips, batch, 4)
    ours = MotionNet(ppgeo.load_encoder(folder / "lightning.ckpt"), guided=False)
    head = {
        f"layers.{2 * n}.{k}": v[:6] if n == 3 else v
        for n, net in enumerate(student.motion_decoder.net)
        for k, v in net.state_dict().items()
    }
    load_weights(ours.head, head, folder, "head")
    predicted = ours(clips[:, :2].flatten(0, 1)).view(2, 2, 6)

    files = {f"{name}_state_dict": getattr(model, name).state_dict() for name in ("depth_encoder", "depth_decoder")}
    torch.save(files, folder / "ppgeo_depth.ckpt")
    ppgeo.export(folder / "lightning.ckpt", folder / "encoder.pt")
    torchvision.models.resnet34().load_state_dict(torch.load(folder / "encoder.pt", weights_only=True))
    return {
        "depth": max(gap(disparities[scale], outputs["disp", scale]) for scale in range(4)),
        "depth_checkpoint": gap(
            DepthNet.from_model(read_model(folder / "ppgeo_depth.ckpt"))(clips[:, 1])[0], outputs["disp", 0]
        ),
        "pose": gap(motion[:, 1], motion_of(outputs["axisangle", 0, 1], outputs["translation", 0, 1])),
        "focal_length": gap(camera[:, 0] * 320, inputs["K", 0][:, 0, 0]),
        "encoder": gap(ours.encoder(clips[:, 1]), student.visual_encoder(clips[:, 1], normalize=True)[-1]),
        "stage_1_loss": gap(loss, losses["loss"]),
        "stage_2_loss": gap(clip_loss(batch, clips, disparities[:1], predicted, camera, 0, smooth=True)[0], second),
    }


def functions_of(path, *names):
    """The evaluation scripts parse options and open data as they are imported, so only their functions are taken."""
    tree, space = ast.parse(path.read_text()), {"np": np}
    tree.body = [node for node in tree.body if getattr(node, "name", None) in names]
    exec(compile(tree, path, "exec"), space)
    return [space[name] for name in names]


def against_monodepth2(checkout, folder):
    networks = import_reference(checkout).networks
    encoder, pose_encoder = (networks.ResnetEncoder(18, False, num_input_images=count).eval() for count in (1, 2))
    decoder, pose = networks.DepthDecoder(encoder.num_ch_enc), networks.PoseDecoder(encoder.num_ch_enc, 1, 2)
    folder.mkdir()
    torch.save(encoder.state_dict() | {"height": 192, "width": 640}, folder / "encoder.pth")
    for name, part in (("depth", decoder), ("pose_encoder", pose_encoder), ("pose", pose)):
        torch.save(part.state_dict(), folder / f"{name}.pth")
    model, pair, random = read_model(folder), torch.rand(1, 6, 192, 640), np.random.default_rng(0)

    (compute_errors,) = functions_of(checkout / "evaluate_depth.py", "compute_errors")
    true = random.uniform(2, 79, 5000)
    guess = true * random.lognormal(-2, 0.3, 5000)
    expected = compute_errors(true, np.clip(guess * np.median(true) / np.median(guess), 1e-3, 80))
    dump_xyz, compute_ate = functions_of(checkout / "evaluate_pose.py", "dump_xyz", "compute_ate")
    steps = [to_steps(random.normal(0, 0.05, (30, 6)) + np.eye(6)[5]) for _ in range(2)]
    ates = [compute_ate(*(np.array(dump_xyz(np.linalg.inv(s[i : i + 4]))) for s in steps[::-1])) for i in range(30)]
    return {
        "depth": gap(DepthNet.from_model(model)(pair[:, :3])[0], decoder(encoder(pair[:, :3]))["disp", 0]),
        "pose": gap(MotionNet.from_model(model)(pair), motion_of(*pose([pose_encoder(pair)]))),
        "depth_metrics": max(map(gap, depth_metrics(guess, true).values(), expected, strict=True)),
        "ate_5_frames": gap(snippet_ate(*steps), np.mean(ates)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ppgeo", type=Path, required=True, help="a checkout of OpenDriveLab/PPGeo")
    parser.add_argument("--monodepth2", type=Path, required=True, help="a checkout of nianticlabs/monodepth2")
    options = parser.parse_args()
    torch.manual_seed(0)
    with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
        gaps = {
            "ppgeo": against_ppgeo(options.ppgeo, Path(scratch)),
            "monodepth2": against_monodepth2(options.monodepth2, Path(scratch) / "monodepth2"),
        }
    print(json.dumps(gaps, indent=1))
    sys.exit(not all(value <= TOLERANCE for group in gaps.values() for value in group.values()))
