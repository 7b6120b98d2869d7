"""Time each stage and its baselines alternately, on the same images and cores.

AGEFAIR_DETECTOR=det_500m.onnx python benchmarks/speed.py DATA SCRATCH [--only detect ...]

DATA contains UTKFace and London (docs/development.md). SCRATCH caches the inputs and the models.
"""

import argparse
import shutil
import statistics
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import image_sets
import numpy as np
import pandas as pd
import yaml
from timing import CORE_COUNT, WORKER_COUNT, Timing, measure_throughput, time_command

import agefair_ray
from agefair_ray.config.presets import PRESETS, apply_preset
from agefair_ray.config.schema import Config, TrainingSettings
from agefair_ray.devices import DeviceConfig, get_gpu_count
from agefair_ray.modeling.inference.saved_model import SavedModel

CPU_TRAINING = TrainingSettings(**PRESETS["other_cpu"])
DEFAULT_TRAINING = apply_preset(Config(), on_gpu=get_gpu_count() > 0).training
INPUT_SIZES = {"resnet50.a1_in1k": 224, "densenet121.tv_in1k": 224}
QUANTILE_FILTERS = [None, [[0, 1]], [[0.05, 1]], [[0.05, 0.95]], [[0, 0.05], [0.95, 1]]]
IMAGE_SET_WRITERS = {
    "crops": image_sets.write_crops,
    "portraits": image_sets.write_portraits,
    "scenes": image_sets.write_scenes,
}
# A GPU needs far more images before its throughput is stable.
IMAGE_COUNT_MULTIPLIER = 24 if get_gpu_count() else max(1, CORE_COUNT // 2)

type Measurements = dict[str, Callable[[], Timing]]


@dataclass
class SpeedBenchmark:
    """The benchmark of each stage, and the inputs that they share."""

    data_directory: Path
    scratch_directory: Path
    repeat_count: int

    def prepare_images(self, kind: str, image_count: int) -> Path:
        """Return the directory of an image set, writing it on first use."""
        image_count = min(image_count * IMAGE_COUNT_MULTIPLIER, 16_384)
        return IMAGE_SET_WRITERS[kind](
            self.data_directory, self.scratch_directory / f"{kind}_{image_count}", image_count
        )

    def build_cli_measurement(
        self, *arguments: object, output_name: str = "out", **timing_options: object
    ) -> Callable[[], Timing]:
        """Return a function that times one CLI command with an empty output directory."""

        def measure_uncached() -> Timing:
            shutil.rmtree(self.scratch_directory / output_name, ignore_errors=True)
            return measure_throughput(
                "timing.run_cli",
                *arguments,
                "--out",
                self.scratch_directory / output_name,
                **timing_options,
            )

        return measure_uncached

    def compare_throughput(self, title: str, measurements: Measurements) -> dict[str, Timing]:
        """Print medians and ranges, with ratios paired by repeat. Return the last timings."""
        timings_by_name = defaultdict(list)
        for _ in range(self.repeat_count):
            for name, measure in measurements.items():
                timings_by_name[name].append(measure())
        print(title)
        for name, timings in timings_by_name.items():
            rates = [timing.images_per_second for timing in timings]
            line = f"  {name}: {_format_median_range(rates, 1)} images/s"
            if name != "compute loop":
                startup_seconds = statistics.median(timing.startup_seconds for timing in timings)
                line += f", startup {startup_seconds:.0f} s"
            if name != "agefair":
                pairs = zip(timings_by_name["agefair"], timings, strict=True)
                ratios = [
                    actual.images_per_second / baseline.images_per_second
                    for actual, baseline in pairs
                ]
                line += f"; agefair speedup {_format_median_range(ratios, 2)}"
            print(line, flush=True)
        return {name: timings[-1] for name, timings in timings_by_name.items()}

    def benchmark_detection(self) -> None:
        """Compare detection, alignment and storage with insightface."""
        for kind, image_count in (("crops", 8192), ("portraits", 2048), ("scenes", 1024)):
            image_directory = self.prepare_images(kind, image_count)

            def measure_insightface(image_directory: Path = image_directory) -> Timing:
                shutil.rmtree(self.scratch_directory / "baseline", ignore_errors=True)
                return measure_throughput(
                    "baselines.detect_faces",
                    image_directory,
                    512 * IMAGE_COUNT_MULTIPLIER,
                    self.scratch_directory / "baseline",
                    worker_count=CORE_COUNT,
                )

            measurements = {
                "agefair": self.build_cli_measurement(
                    "inspect", "--data", image_directory, label="Preproc", worker_count=CORE_COUNT
                ),
                "insightface": measure_insightface,
                "compute loop": partial(
                    measure_throughput,
                    "compute_loops.run_detection_loop",
                    image_directory,
                    image_count // 16,
                    worker_count=CORE_COUNT,
                ),
            }
            timings = self.compare_throughput(f"Detect, align and store {kind}", measurements)
            data_audit = pd.read_csv(self.scratch_directory / "out" / "data_audit.csv")
            statuses = data_audit.set_index("path")["status"]
            rows = pd.read_csv(image_directory / "labels.csv").assign(overall="all")
            paths = f"{image_directory}/" + rows["path"]
            detections = pd.DataFrame(
                {
                    "agefair": paths.map(statuses).isin(
                        ["ok", "several_faces", "copy", "copies_disagree"]
                    ),
                    "insightface": paths.map(timings["insightface"].result),
                    "images": True,
                }
            ).dropna()
            for group in rows.columns.intersection(["overall", "gender", "ethnicity", "size"]):
                print("  faces detected:", detections.groupby(rows[group]).sum().to_dict("index"))

    def _prepare_training(self, backbone: str) -> tuple[Callable[[], Timing], Path, int, int]:
        input_size = (
            INPUT_SIZES
            | {preset.backbone: preset.input_size for preset in (CPU_TRAINING, DEFAULT_TRAINING)}
        )[backbone]
        is_cpu_backbone = backbone == CPU_TRAINING.backbone
        cpu_batch_size = CPU_TRAINING.batch_size if is_cpu_backbone else 16
        batch_size = 128 if get_gpu_count() else cpu_batch_size
        image_directory = self.prepare_images("crops", 2048 if is_cpu_backbone else 160)
        settings = {
            "backbone": backbone,
            "input_size": input_size,
            "batch_size": batch_size,
            "epochs": 10 if get_gpu_count() else 1,
        }
        overrides = [
            "models=all_data",
            *(f"training.{key}={value}" for key, value in settings.items()),
        ]
        command = self.build_cli_measurement(
            "run", "--data", image_directory, *overrides, output_name=backbone, label="Training"
        )
        return command, image_directory, input_size, batch_size

    def prepare_model(self, backbone: str) -> Path:
        """Return the directory of a model with `backbone`, training it on first use."""
        if not (self.scratch_directory / backbone / "model").exists():
            self._prepare_training(backbone)[0]()
        return self.scratch_directory / backbone / "model"

    def benchmark_training(self) -> None:
        """Compare training with a standard PyTorch loop."""
        for backbone in [*INPUT_SIZES, CPU_TRAINING.backbone]:
            measure_agefair, image_directory, input_size, batch_size = self._prepare_training(
                backbone
            )
            cpu_batch_count = 4 if backbone in INPUT_SIZES else 12
            batch_count = 100 if get_gpu_count() else cpu_batch_count
            image_count = batch_count * batch_size
            measurements = {
                "agefair": measure_agefair,
                "PyTorch": partial(
                    measure_throughput,
                    "baselines.train_network",
                    image_directory,
                    image_count,
                    backbone,
                    input_size,
                    batch_size,
                ),
                "compute loop": partial(
                    measure_throughput,
                    "compute_loops.run_training_loop",
                    backbone,
                    input_size,
                    batch_size,
                ),
            }
            self.compare_throughput(f"Train {backbone} at {input_size} px", measurements)

    def benchmark_scoring(self) -> None:
        """Compare augmentation scoring with PyTorch and Ray Data."""
        image_directory = self.prepare_images("crops", 256)
        for backbone in INPUT_SIZES:
            model_directory = self.prepare_model(backbone)
            image_count = 192 * IMAGE_COUNT_MULTIPLIER
            command = [
                "augment",
                model_directory,
                "--data",
                image_directory,
                "--count",
                768 * IMAGE_COUNT_MULTIPLIER,
            ]
            measurements = {
                "agefair": self.build_cli_measurement(
                    *command, label="Scoring", worker_count=WORKER_COUNT
                ),
                "PyTorch": partial(
                    measure_throughput,
                    "baselines.score_augmentations",
                    image_directory,
                    image_count,
                    backbone,
                ),
                "Ray's recipe": partial(
                    measure_throughput,
                    "baselines.score_on_ray",
                    image_directory,
                    image_count,
                    backbone,
                    worker_count=WORKER_COUNT,
                ),
                "compute loop": partial(
                    measure_throughput,
                    "compute_loops.run_scoring_loop",
                    model_directory,
                    worker_count=WORKER_COUNT,
                ),
            }
            self.compare_throughput(f"Augment, embed and score with {backbone}", measurements)
            _compare_scores(model_directory, self.scratch_directory / "out", image_count)

    def benchmark_prediction(self) -> None:
        """Compare prediction with Ray Data, for the default and the CPU backbone."""
        self._benchmark_model_prediction(DEFAULT_TRAINING.backbone, 2048)
        self._benchmark_model_prediction(CPU_TRAINING.backbone, 4096)

    def _benchmark_model_prediction(self, backbone: str, image_count: int) -> None:
        model_directory = self.prepare_model(backbone)
        image_directory = self.prepare_images("crops", image_count)
        output_path = self.scratch_directory / "ages.parquet"
        measure_agefair = partial(
            measure_throughput,
            "timing.run_cli",
            "predict",
            model_directory,
            image_directory,
            "--out",
            output_path,
        )
        measure_recipe = partial(
            measure_throughput,
            "baselines.predict_on_ray",
            image_directory,
            640 * IMAGE_COUNT_MULTIPLIER,
            model_directory,
        )
        measurements = {
            "agefair": partial(measure_agefair, label="Predicting"),
            "agefair on Ray": partial(
                measure_agefair, "--address", "local", worker_count=WORKER_COUNT
            ),
            "Ray's recipe": partial(measure_recipe, label="Recipe", worker_count=WORKER_COUNT),
            "compute loop": partial(
                measure_throughput,
                "compute_loops.run_prediction_loop",
                image_directory,
                model_directory,
                worker_count=WORKER_COUNT,
            ),
        }
        timings = self.compare_throughput(f"Predict with {backbone}", measurements)
        baseline_ages = pd.Series(timings["Ray's recipe"].result)
        predicted_ages = (
            pd.read_parquet(output_path).query("face_index == 0").set_index("path")["predicted_age"]
        )
        true_ages = agefair_ray.scan(image_directory).set_index("path")["age"]
        errors = (
            pd.DataFrame({"agefair": predicted_ages, "Ray's recipe": baseline_ages})
            .dropna()
            .sub(true_ages, axis=0)
        )
        print("  MAE:", errors.abs().mean().round(3).to_dict())

    def benchmark_sweep(self) -> None:
        """Compare a sweep with separate runs by total time, because a sweep skips entire stages."""
        output_directory = self.scratch_directory / "out"
        config_path = self.scratch_directory / "config.yaml"
        common_settings = {
            "data": str(self.prepare_images("crops", 2048)),
            "models": "augmented",
            "curation": {"groups": ["gender"]},
            "training": {"backbone": CPU_TRAINING.backbone, "epochs": 1},
        }
        filter_settings = [
            {"quantiles": quantiles} if quantiles else {"policy": "none"}
            for quantiles in QUANTILE_FILTERS
        ]

        def run_command(command: str, config: dict) -> tuple[float, dict]:
            shutil.rmtree(output_directory, ignore_errors=True)
            config_path.write_text(yaml.safe_dump(common_settings | config))
            seconds = time_command(
                [
                    sys.executable,
                    "-m",
                    "agefair_ray",
                    command,
                    config_path,
                    "--out",
                    output_directory,
                ]
            )
            return seconds, yaml.safe_load((output_directory / "metrics.json").read_text())

        grid = {
            "filter": {
                f"f{index}": {"augmentation": settings}
                for index, settings in enumerate(filter_settings)
            }
        }
        ratios = []
        for _ in range(self.repeat_count):
            sweep_seconds, metrics = run_command("sweep", {"sweep": {"grid": grid}})
            run_seconds, run_metrics = zip(
                *(run_command("run", {"augmentation": settings}) for settings in filter_settings),
                strict=True,
            )
            ratios.append(sum(run_seconds) / sweep_seconds)
        print(f"Five filters: a sweep {sweep_seconds:.0f} s, five runs {sum(run_seconds):.0f} s")
        print(f"  ratio {_format_median_range(ratios, 2)}")
        sweep_maes = [
            row["cells"]["test.mae"]["mean"] for row in metrics["tables"]["results"]["rows"]
        ]
        print("  MAE in the sweep:", np.round(sweep_maes, 3))
        print("  MAE in the runs: ", np.round([result["test"]["mae"] for result in run_metrics], 3))


def _compare_scores(model_directory: Path, job_directory: Path, image_count: int) -> None:
    """Rescore a sample of the job's candidates in eager float32, and print the agreement."""
    from quality import read_face_index

    from agefair_ray.data.augmentation.image_loading import iter_row_batches, load_faces
    from agefair_ray.modeling.inference.predictor import AgePredictor

    saved_model = SavedModel.from_directory(str(model_directory))
    rows = pd.read_parquet(job_directory / "recipes.parquet")
    rows = rows.sample(image_count, random_state=0).merge(read_face_index(job_directory), on="path")
    spec, eager_weights = (
        saved_model.description.network,
        replace(saved_model.weights, onnx_bytes=b""),
    )
    device_config = DeviceConfig("cuda" if get_gpu_count() else "cpu", "float32")
    predictor = AgePredictor(
        spec, eager_weights, device_config, saved_model.gaussians, saved_model.description.ood
    )
    faces = (
        load_faces(batch, spec.alignment.size, spec.input_size)
        for batch in iter_row_batches(rows, 16)
    )
    rows["eager"] = np.concatenate(
        [predictor.predict_batch(batch, ["llr"])["llr"] for batch in faces]
    )
    ranks = rows[["llr", "eager"]].rank(pct=True)
    overlap_fraction = (ranks["eager"][ranks["llr"] <= 0.05] <= 0.05).mean()
    print(
        f"  rank correlation {ranks.corr().iloc[0, 1]:.4f}; "
        f"overlap of the dropped sets {overlap_fraction:.0%}"
    )


def _format_median_range(values: list[float], decimal_count: int) -> str:
    median, low, high = (
        f"{statistic(values):,.{decimal_count}f}" for statistic in (statistics.median, min, max)
    )
    return f"{median} ({low} to {high})"


if __name__ == "__main__":
    stages = {
        "detect": SpeedBenchmark.benchmark_detection,
        "train": SpeedBenchmark.benchmark_training,
        "score": SpeedBenchmark.benchmark_scoring,
        "predict": SpeedBenchmark.benchmark_prediction,
        "sweep": SpeedBenchmark.benchmark_sweep,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("scratch", type=Path)
    parser.add_argument("--only", nargs="+", choices=list(stages), default=list(stages))
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    print(
        f"{CORE_COUNT} cores, {get_gpu_count()} GPUs, "
        f"bfloat16 on the CPU: {DeviceConfig().has_bfloat16_support()}"
    )
    benchmark = SpeedBenchmark(options.data.absolute(), options.scratch.absolute(), options.repeats)
    for stage in options.only:
        stages[stage](benchmark)
