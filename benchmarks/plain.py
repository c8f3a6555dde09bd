"""The plain PyTorch or FFmpeg way to do what each command does: float32, a frame at a time, nothing cached."""

import time
from itertools import islice, pairwise

import av
import numpy as np
import torch
from torch.nn import functional

import ppgeo
from ppgeo.depth.network import DepthNet
from ppgeo.encoders.weights import read_model
from ppgeo.policy.model import Policy
from ppgeo.pose.network import MotionNet
from ppgeo.viz.saliency import eigen_cam, with_heat

EPOCH_FRAMES = 320
"""The fine-tuning loop is timed on this many frames and scaled up."""


def frames(video, size):
    with av.open(str(video)) as container:
        for frame in container.decode(video=0):
            raw = frame.to_ndarray(format="rgb24")
            image = torch.from_numpy(raw).permute(2, 0, 1)[None] / 255
            yield functional.interpolate(image, size, mode="bilinear", antialias=True), raw


def ingest(video, folder):
    """Only decodes, resizes and stores JPEGs, ten a second."""
    folder.mkdir(parents=True)
    with av.open(str(video)) as container:
        stride = max(1, round(container.streams.video[0].average_rate / 10))
        for frame in islice(container.decode(video=0), 0, None, stride):
            frame.to_image(width=320, height=160).save(folder / f"{frame.pts}.jpg", quality=93)


@torch.no_grad()
def depth(run, video, out):
    network = DepthNet.from_model(read_model(run, "geometry"))
    shown = frames(video, network.encoder.spec.size)
    torch.save(
        torch.cat([functional.interpolate(network(x)[0], raw.shape[:2], mode="bilinear") for x, raw in shown]), out
    )


@torch.no_grad()
def odometry(run, video, out):
    """The pose network alone, where the command also solves tracks and predicts depth."""
    network = MotionNet.from_model(read_model(run, "geometry"))
    pairs = pairwise(image for image, _ in frames(video, network.encoder.spec.size))
    np.savetxt(out, torch.cat([network(network.stack(torch.stack(pair, 1))) for pair in pairs]))


def eager_policy(source):
    policy = Policy.from_model(read_model(source))
    return policy, lambda image: policy(image, torch.zeros(1, 0))[0]


@torch.no_grad()
def predict(source, video, out):
    policy, act = eager_policy(source)
    np.savetxt(out, torch.cat([act(image) for image, _ in frames(video, policy.spec.framing.size)]))


@torch.no_grad()
def replay(source, video, out):
    policy, _ = eager_policy(source)
    with av.open(str(out), "w") as container:
        stream = container.add_stream("h264", 20, {"crf": "18", "preset": "veryfast"})
        stream.codec_context.width = 640
        stream.codec_context.height = 480
        for image, raw in frames(video, policy.spec.framing.size):
            policy.predict(encoded := policy.encode(image), torch.zeros(1, 0), None)
            picture = av.VideoFrame.from_ndarray(with_heat(raw, eigen_cam(encoded.maps)[0]), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def export(run, out):
    torch.save(ppgeo.load_encoder(run).backbone.state_dict(), out)


def ten_epochs_seconds(run, video, count):
    encoder = ppgeo.load_encoder(run, freeze="frozen")
    images = torch.cat([image for image, _ in islice(frames(video, encoder.spec.size), EPOCH_FRAMES)])
    head = torch.nn.Linear(encoder.width, 1)
    optimizer, started = torch.optim.AdamW(head.parameters()), time.perf_counter()
    for batch in images.split(32):
        head(encoder(batch).mean((2, 3))).abs().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return (time.perf_counter() - started) * 10 * count / len(images)
