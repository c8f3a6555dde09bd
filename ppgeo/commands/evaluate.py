"""Commands that score a model or a trial."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

import ppgeo
from ppgeo.commands.options import TrainingCommand, WritingCommand
from ppgeo.commands.wording import against, count, label_timing, next_command, steering_error
from ppgeo.core.serialization import Json
from ppgeo.evaluation.config import CompareConfig, EvaluateConfig
from ppgeo.sim.config import DriveConfig
from ppgeo.trials.config import TrialConfig


@dataclass(kw_only=True)
class EvaluateCommand(WritingCommand):
    """Score steering, depth or odometry, as the data allows."""

    source: Positional[str]
    """A run folder, an exported file, or another project's checkpoint."""
    data: Positional[Path]
    """A labelled drive, images with depth maps, KITTI raw, or frames with poses."""
    settings: EvaluateConfig

    def run(self) -> Json:
        return ppgeo.evaluate(self.source, self.data, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        if "steering" in result:
            where = f"on {count(result['frames'], 'frame')}"
            yield steering_error(result["steering"]["rmse"], result["constant"]["rmse"], where)
            yield from label_timing(result)
            if result["seen_in_training"]:
                yield "It was trained on some of this footage, so expect worse on a new road."
            if "novelty" in result:
                yield f"{result['novelty']['novel_share']:.0%} of the frames are unlike those it was trained on."
        if "depth" in result:
            error = result["depth"]["abs_rel"]
            flat = result["flat_road"]["abs_rel"]
            images = count(result["images"], "image")
            yield f"Abs rel on {images}: {error:.3f}, {against(error, flat)} that of a flat road ({flat:.3f})."
        if "predicted_over_true_scale" in result:
            yield f"In metres, the depth is {result['predicted_over_true_scale']:.2f} times the true one."
        if "odometry" in result:
            error = result["odometry"]["ate"]
            straight = result["straight_ahead"]["ate"]
            yield f"Route error: {error:.3g} m (ATE), {against(error, straight)} a straight line's ({straight:.3g} m)."
        if "plot" in result:
            yield f"Drew {result['plot']}."
        yield "Add --json for all the metrics."


@dataclass(kw_only=True)
class CompareCommand(TrainingCommand):
    """Fine-tune encoders beside ImageNet and random ones, and report. Run it again to continue or add to it."""

    logs: Positional[list[Path]]
    """Labelled drives, or folders of them."""
    encoder: list[str]
    """The encoders to compare."""
    out: Path
    """The folder for the runs, the table and the report."""
    settings: CompareConfig

    def run(self) -> Json:
        return ppgeo.compare(self.logs, self.encoder, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        yield f"Steering error (RMSE) on {count(result['test_frames'], 'test frame')}. Lower is better:"
        for fraction in sorted({row["label_fraction"] for row in result["table"]}):
            rows = [row for row in result["table"] if row["label_fraction"] == fraction]
            yield f"  With {fraction:.0%} of the labels: {_best_encoders(rows, self.encoder)}"
        yield from label_timing(result)
        if result["pretrained_on_test_footage"]:
            yield "Pretraining saw the test footage, which flatters it. Give --test a drive that was not ingested."
        yield f"Open {result['report']} for the whole table and the curves."
        yield next_command("finetune", *self.logs, "--encoder", self.encoder[0], "--out", "policy")


@dataclass(kw_only=True)
class DriveCommand(WritingCommand):
    """Let a policy drive unseen roads in a simulator."""

    policy: Positional[str]
    """A run folder or an exported policy; or a baseline, straight or expert."""
    out: Path | None = None
    """A .csv log of every step, which `ppgeo trial` reads."""
    video: Path | None = None
    """An .mp4 file."""
    settings: DriveConfig

    def run(self) -> Json:
        return ppgeo.drive(self.policy, self.settings, self.out, self.video, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        finished = round(result["success_rate"] * result["episodes"])
        yield f"{self.policy} finished {finished} of {count(result['episodes'], 'road')} with no takeover or collision."
        yield f"On average it drove {result['distance_m']:.0f} m before the first of those, or the end."
        if self.video:
            yield f"Watch it in {self.video}."
        if self.out:
            yield next_command("trial", self.out, "--out", "trial.html")


@dataclass(kw_only=True)
class TrialCommand(WritingCommand):
    """Make a table and a route map from the logs of trials, real or simulated."""

    logs: Positional[list[Path]]
    """Tables of time, position, mode, speed and events; or folders of them."""
    out: Path
    """An .html file."""
    settings: TrialConfig

    def run(self) -> Json:
        return ppgeo.trial(self.logs, self.out, self.settings, self.overwrite)

    def summary(self, result: Json) -> Iterator[str]:
        for row in result["table"]:
            parts = [count(row["laps"], "lap"), f"{row['distance_km']:.2f} km"]
            if row["autonomy_by_time"] is not None:
                parts.append(f"autonomous {row['autonomy_by_time']:.1%} of the time")
            if row["interventions"] is not None:
                parts.append(count(row["interventions"], "intervention"))
            yield f"{row['model']}: {', '.join(parts)}."
        yield f"Open {self.out} for the table and the route map."


def _best_encoders(rows: list[Json], own_encoders: list[str]) -> str:
    """Return how the best of the user's encoders compares with the best other one, among `rows` of a study."""
    ranked = sorted(rows, key=lambda row: row["rmse"])
    own = [row for row in ranked if row["encoder"] in own_encoders]
    others = [row for row in ranked if row["encoder"] not in own_encoders]
    best = (own or others)[0]
    rival_name = others[0]["encoder"] if own and others else "a constant"
    rival_error = others[0]["rmse"] if own and others else best["constant_rmse"]
    return (
        f"{best['encoder']} {best['rmse']:.3g}, {against(best['rmse'], rival_error)} {rival_name} ({rival_error:.3g})"
    )
