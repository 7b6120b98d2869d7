"""Compare the baseline, the paper's method and the fair model by cross-validation on UTKFace.

AGEFAIR_DETECTOR=det_500m.onnx python benchmarks/out_of_fold.py UTKFACE OUT FOLDS [KEY=VALUE]...
"""

import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
from timing import CORE_COUNT, time_command

from agefair_ray.evaluation.age_group_table import compute_gap
from agefair_ray.evaluation.bootstrap import ClusterBootstrap
from agefair_ray.evaluation.fairness import compute_metrics
from agefair_ray.evaluation.model_comparison import resample_age_group_tables

MODELS = ["all_data", "augmented", "fair"]
PAPER_ETHNICITIES = ["white", "black", "asian"]
ATTRIBUTES = ["gender", "three_ethnicities", "ethnicity"]
# The paper's curation and filter, with this package's training settings.
SETTINGS = [
    f"models=[{','.join(MODELS)}]",
    "curation={groups: [ethnicity], ages: all, small_group_share: 0}",
    f"curation.only.ethnicity=[{','.join(PAPER_ETHNICITIES)}]",
    "augmentation={candidates_per_face: 0.931, kept_per_face: 0.186, within_age_bands: false}",
    "ood={covariance: diagonal, unit_length: false}",
    "split.validation=0.02",
    "selection.rule=augmented",  # The fastest model to save; the saved model is unused.
]


def predict_out_of_fold(
    dataset_path: str, output_directory: Path, fold_count: int, overrides: list[str]
) -> pd.DataFrame:
    """Run the folds concurrently, which is faster than sequentially, and pool their test rows."""
    command = [sys.executable, "-m", "agefair_ray"]
    common_arguments = ["--data", dataset_path, f"cache={output_directory}/cache", *overrides]
    time_command([*command, "inspect", *common_arguments, "--out", output_directory / "faces"])
    settings = [
        *SETTINGS,
        f"split.test={1 / fold_count}",
        f"resources.cpus={max(1, CORE_COUNT // fold_count)}",
    ]
    fold_commands = [
        [
            *command,
            "run",
            *settings,
            *common_arguments,
            f"split.fold={fold}",
            "--out",
            output_directory / f"fold{fold}",
        ]
        for fold in range(fold_count)
    ]
    # The extra thread prevents idle cores during the last fold.
    with ThreadPoolExecutor(CORE_COUNT + 1) as pool:
        list(pool.map(time_command, fold_commands))
    fold_predictions = [
        pd.read_parquet(output_directory / f"fold{fold}" / "predictions.parquet")
        for fold in range(fold_count)
    ]
    rows = pd.concat(fold_predictions, keys=range(fold_count), names=["fold"]).reset_index("fold")
    assert rows["path"].is_unique
    paper_ethnicities = rows["ethnicity"].where(rows["ethnicity"].isin(PAPER_ETHNICITIES))
    return rows.assign(three_ethnicities=paper_ethnicities).reset_index(drop=True)


def format_interval(bootstrap_samples: np.ndarray) -> str:
    """Format the observed value, which is the first sample, with its 95% interval."""
    low, high = np.quantile(bootstrap_samples[1:], [0.025, 0.975])
    return f"{bootstrap_samples[0]:+.2f} ({low:+.2f} to {high:+.2f})"


def report_metrics(rows: pd.DataFrame) -> None:
    """Print each model's metrics, with intervals from a paired bootstrap over images."""
    ages = {model: rows[f"predicted_age_{model}"].to_numpy() for model in MODELS}
    bootstraps = {
        model: ClusterBootstrap(rows.assign(predicted_age=ages[model]), 1000) for model in MODELS
    }
    metrics = {
        model: compute_metrics(bootstrap, ATTRIBUTES, 3.0)
        for model, bootstrap in bootstraps.items()
    }
    baseline, single_group_index = bootstraps["all_data"], np.zeros(len(rows), int)
    errors = {model: np.abs(ages[model] - baseline.ages) for model in MODELS}
    print(f"{len(rows):,} images")
    for model in MODELS:
        error_changes = errors[model] - errors["all_data"]
        change_sums = baseline.resample_sums(single_group_index, 1, error_changes)
        mae_changes = change_sums / baseline.resample_sums(single_group_index, 1)
        fold_maes = pd.Series(errors[model]).groupby(rows["fold"]).mean().round(2).tolist()
        print(
            f"{model}: MAE {metrics[model]['mae']:.2f}, folds {fold_maes}, "
            f"{format_interval(mae_changes[:, 0])}"
        )
        for column in ATTRIBUTES:
            model_metrics, baseline_metrics = (
                metrics[model_name]["attributes"][column] for model_name in (model, "all_data")
            )
            gaps = compute_gap(
                *resample_age_group_tables(baseline, column, [ages[model], ages["all_data"]])
            )
            remaining_fraction = (model_metrics["gap"] - model_metrics["gap_chance"]) / (
                baseline_metrics["gap"] - baseline_metrics["gap_chance"]
            )
            print(
                f"  {column}: gap {model_metrics['gap']:.2f} "
                f"(chance {model_metrics['gap_chance']:.2f}), "
                f"{format_interval(gaps[:, 0] - gaps[:, 1])}, "
                f"{remaining_fraction:.0%} of the excess remains, "
                f"p {model_metrics['gap_p_value']:.3f}; "
                f"score {model_metrics['fairness_score']:.0f} "
                f"({model_metrics['fairness_score_chance']:.0f})"
            )
        for column in ("gender", "ethnicity"):
            model_metrics, baseline_metrics = (
                metrics[model_name]["attributes"][column]["groups"]
                for model_name in (model, "all_data")
            )
            metric_name = "same_age_mix_mae"
            changes = {
                group: round(
                    model_metrics[group][metric_name] - baseline_metrics[group][metric_name], 2
                )
                for group in model_metrics
            }
            print(f"  change of MAE at equal age distributions: {changes}")


if __name__ == "__main__":
    report_metrics(
        predict_out_of_fold(
            sys.argv[1], Path(sys.argv[2]).absolute(), int(sys.argv[3]), sys.argv[4:]
        )
    )
