"""How well a policy's novelty tells its own road from other footage, and from a darkened or covered lens."""

import argparse
import json
from itertools import islice
from pathlib import Path

import numpy as np

import ppgeo
from ppgeo.datasets.discover import find_recordings
from ppgeo.imaging.images import resize


def frames_of(path, stride):
    return [frame.image for footage in find_recordings(path) for frame in islice(footage.frames(), 0, None, stride)]


def half_covered(image):
    return np.where(np.arange(image.shape[1])[:, None] < image.shape[1] // 2, np.uint8(20), image)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("policy", type=Path)
    parser.add_argument("familiar", type=Path, help="footage of the policy's road that it was not trained on")
    parser.add_argument("others", type=Path, nargs="+", help="they are resized to the policy's camera")
    parser.add_argument("--stride", type=int, default=5)
    options = parser.parse_args()
    policy, own = ppgeo.load_policy(options.policy), frames_of(options.familiar, options.stride)

    def scores(images):
        return np.array([policy.act(resize(image, policy.spec.framing.frame_size))["novelty"] for image in images])

    noise, familiar = np.random.default_rng(0), scores(own)
    spoilt = {
        "half the light": lambda image: image // 2,
        "a quarter of the light": lambda image: image // 4,
        "half covered": half_covered,
        "covered": lambda image: noise.normal(20, 3, image.shape).clip(0, 255).astype(np.uint8),
    }
    others = {str(path): scores(frames_of(path, options.stride)) for path in options.others}
    others |= {name: scores(map(spoil, own[::4])) for name, spoil in spoilt.items()}
    results = {
        name: {"auroc": (novel[:, None] > familiar).mean(), "flagged": (novel > 1).mean()}
        for name, novel in others.items()
    }
    print(json.dumps({"familiar": {"flagged": (familiar > 1).mean()}} | results))
