"""The commands as Python functions. Each validates its arguments and calls one workflow.

Imports are inside the functions, so that `import agefair_ray` is fast and invalid input is
rejected before Ray or torch is loaded.
"""

from __future__ import annotations  # or `inspect.signature` fails on the names imported lazily

import json
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from agefair_ray.errors import UserError
from agefair_ray.log import buffer_log_records

if TYPE_CHECKING:
    import pandas as pd

    from agefair_ray.evaluation.schema import AuditResult, RunMetrics
    from agefair_ray.reporting.data_report import DataAuditResult
    from agefair_ray.workflows.augmentation_job import AugmentationMetrics

PathOrUri = str | os.PathLike[str]

MAX_CANDIDATE_COUNT = 5_000_000


@buffer_log_records()
def run(
    config: PathOrUri | None = None,
    *,
    data: PathOrUri | Sequence[PathOrUri] = (),
    test_data: PathOrUri | Sequence[PathOrUri] = (),
    out: PathOrUri | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
) -> RunMetrics:
    """Train and compare the configured models, and save the selected one with a report.

    Args:
        config: A YAML file of settings. `None` uses the defaults.
        data: One dataset or several. It replaces the config's `data`.
        test_data: One external test set or several. It replaces the config's `test_data`.
        out: The output directory. It replaces the config's `out`.
        address: The address of a Ray cluster. `None` runs on this machine.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The content of `metrics.json`.

    Raises:
        UserError: If the settings, the data or the hardware are unusable.
        StageError: If a stage still fails on the workers after its retries.

    Example:
        >>> metrics = run(data="UTKFace", overrides=["seed=1"])  # doctest: +SKIP
        >>> metrics["test"]["mae"]  # doctest: +SKIP
    """
    return _start_run(config, _collect_explicit_settings(data, out, test_data), address, overrides)


@buffer_log_records()
def inspect(
    config: PathOrUri | None = None,
    *,
    data: PathOrUri | Sequence[PathOrUri] = (),
    out: PathOrUri | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
) -> DataAuditResult:
    """Audit the data without training. A later `run` into `out` reuses the aligned faces.

    Args:
        config: A YAML file of settings. `None` uses the defaults.
        data: One dataset or several. It replaces the config's `data`.
        out: The output directory. It replaces the config's `out`.
        address: The address of a Ray cluster. `None` runs on this machine.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The content of `data_audit.json`.

    Raises:
        UserError: If the settings or the data are unusable.
        StageError: If preprocessing fails on the workers.

    Example:
        >>> inspect(data="UTKFace", out="runs/UTKFace")["statuses"]  # doctest: +SKIP
    """
    from agefair_ray.workflows import preflight

    settings, output_directory = preflight.load_job_config(
        config, _list_strings(overrides), _collect_explicit_settings(data, out)
    )
    manifest = preflight.load_manifest(settings, for_training=False)
    detector_weights = preflight.load_detector_weights(settings)

    from agefair_ray.workflows.alignment_defaults import resolve_margin
    from agefair_ray.workflows.data_inspection import inspect_data

    settings = resolve_margin(settings, manifest, detector_weights)
    return inspect_data(settings, manifest, detector_weights, output_directory, address)


@buffer_log_records()
def sweep(
    config: PathOrUri,
    *,
    data: PathOrUri | Sequence[PathOrUri] = (),
    test_data: PathOrUri | Sequence[PathOrUri] = (),
    out: PathOrUri | None = None,
    address: str | None = None,
    overrides: Sequence[str] = (),
    dry_run: bool = False,
) -> Any:
    """Run the grids or the search of a config, and write their tables.

    Args:
        config: A YAML file with a `sweep` section.
        data: One dataset or several. It replaces the config's `data`.
        test_data: One external test set or several. It replaces the config's `test_data`.
        out: The output directory. It replaces the config's `out`.
        address: The address of a Ray cluster. `None` runs on this machine.
        overrides: `KEY=VALUE` strings that replace settings.
        dry_run: Only list what the sweep would do.

    Returns:
        A `SweepMetrics` dict, the content of `metrics.json`. A failed trial is listed under
        `failed`, and raises nothing. With `dry_run`, a `SweepPlanSummary` dict of the `trials`,
        the `shared_stages` and the inputs that are `missing`.

    Raises:
        UserError: If the settings, the data or the hardware are unusable.
        StageError: If preprocessing fails on the workers.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     path = pathlib.Path(directory, "sweep.yaml")
        ...     _ = path.write_text("sweep: {seeds: [0], grid: {training.epochs: [1, 2]}}")
        ...     plan = sweep(path, data="faces", dry_run=True)
        >>> [trial["settings"]["training.epochs"] for trial in plan["trials"]]
        [1, 2]
    """
    from agefair_ray.storage.output_directory import OutputDirectory
    from agefair_ray.workflows import preflight, sweep_inputs

    overrides = _list_strings(overrides)
    explicit_settings = _collect_explicit_settings(data, out, test_data)
    plan = sweep_inputs.load_sweep_plan(config, overrides, explicit_settings)
    if dry_run:
        return sweep_inputs.describe_sweep_plan(plan)
    output_directory = OutputDirectory(str(plan.config.out), "sweep")
    preflight.check_output_directory(
        output_directory, plan.config, config, overrides, explicit_settings
    )
    inputs = sweep_inputs.load_sweep_inputs(plan)

    from agefair_ray.workflows.sweep_run import run_sweep

    return run_sweep(plan, inputs, output_directory, address)


@buffer_log_records()
def augment(
    model: PathOrUri,
    data: PathOrUri | Sequence[PathOrUri],
    out: PathOrUri,
    *,
    policy: str | None = None,
    count: int | None = None,
    keep: int | None = None,
    images: bool = False,
    address: str | None = None,
    overrides: Sequence[str] = (),
) -> AugmentationMetrics:
    """Score augmentations of a dataset under a saved model, and select some of them.

    Args:
        model: The directory of a saved model, or of its run.
        data: One dataset or several.
        out: The output directory, which receives every recipe with its score.
        policy: `fine_grained` (the default), `autoaugment` or `simclr`.
        count: The number of candidates. By default, one per face.
        keep: The number of candidates to select. By default, a fifth of `count`.
        images: Also write the selected candidates as images.
        address: The address of a Ray cluster. `None` runs on this machine.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The content of `metrics.json`: the counts of faces and of candidates.

    Raises:
        UserError: If an argument is out of range, or the model or the data are unusable.
        StageError: If a stage fails on the workers.

    Example:
        >>> augment("runs/demo", "faces", "runs/augmented", count=10, keep=20)
        Traceback (most recent call last):
        agefair_ray.errors.UserError: `keep` must be from 0 to the count, 10, got 20.
    """
    if count is not None and not 0 < count <= MAX_CANDIDATE_COUNT:
        raise UserError(f"`count` must be from 1 to {MAX_CANDIDATE_COUNT:,}, got {count:,}.")
    max_keep = count or MAX_CANDIDATE_COUNT
    if keep is not None and not 0 <= keep <= max_keep:
        raise UserError(f"`keep` must be from 0 to the count, {max_keep:,}, got {keep:,}.")

    from agefair_ray.workflows import preflight

    overrides = _list_strings(overrides)
    if policy:
        overrides.append(f"augmentation.policy={policy}")
    settings, output_directory = preflight.load_job_config(
        None, overrides, _collect_explicit_settings(data, out), "augmentation"
    )
    inputs = preflight.load_augmentation_inputs(settings, model, output_directory)

    from agefair_ray.workflows.augmentation_job import augment_dataset

    return augment_dataset(
        *inputs,
        output_directory,
        address,
        candidate_count=count,
        target_count=keep,
        should_write_images=images,
    )


@buffer_log_records()
def adapt(
    model: PathOrUri,
    data: PathOrUri | Sequence[PathOrUri],
    out: PathOrUri,
    *,
    test_data: PathOrUri | Sequence[PathOrUri] = (),
    detector: PathOrUri | None = None,
    aligned: bool = False,
    overrides: Sequence[str] = (),
) -> RunMetrics:
    """Refit a saved model's last layer and calibration on a few hundred labeled faces.

    It runs in this process, without Ray, and does not change the backbone or the files of `model`.

    Args:
        model: The directory of a saved model, or of its run.
        data: One dataset or several, with exact ages.
        out: The output directory, which receives the adapted model and its report.
        test_data: One external test set or several, on which both models are also compared.
        detector: `insightface`, `yunet` or a weights file. By default, the model's own.
        aligned: The images are aligned face crops, so no detector runs.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The content of `metrics.json`, whose `models` are `original` and `adapted`.

    Raises:
        UserError: If the model, the data or a setting is unusable, or `out` holds other results.

    Example:
        >>> metrics = adapt("runs/UTKFace", "kiosk/labels.csv", "runs/kiosk")  # doctest: +SKIP
        >>> metrics["models"]["adapted"]["test"]["mae"]  # doctest: +SKIP
    """
    from agefair_ray.workflows import preflight

    explicit_settings = _collect_explicit_settings(data, out, test_data)
    overrides = _list_strings(overrides)
    if aligned:
        overrides.append("aligned=true")
    if detector:
        overrides.append(f"faces.detector={json.dumps(os.fspath(detector), ensure_ascii=False)}")
    settings, output_directory = preflight.load_job_config(
        None, overrides, explicit_settings, "adaptation"
    )
    inputs = preflight.load_adaptation_inputs(settings, model, output_directory)

    from agefair_ray.workflows.model_adaptation import adapt_model

    return adapt_model(*inputs, output_directory)


def submit(arguments: Sequence[PathOrUri], address: str | None = None, *, wait: bool = True) -> int:
    """Run a command as a job on a Ray cluster, uploading this package and the config.

    Args:
        arguments: The command and its arguments.
        address: The job server's URL. By default, `RAY_API_SERVER_ADDRESS` or `RAY_ADDRESS`.
        wait: Print the job's log until the job ends.

    Returns:
        The job's exit status, or 0 if `wait` is false.

    Raises:
        UserError: If an argument is a relative local path or contains credentials, or the server
            is unreachable or rejects the job.

    Example:
        >>> submit(["run", "config.yaml", "--out", "s3://bucket/run"])  # doctest: +SKIP
    """
    from agefair_ray.runtime.jobs import submit_job

    return submit_job(_list_strings(arguments), address, wait=wait)


@buffer_log_records()
def demo(out: PathOrUri = "runs/demo", *, overrides: Sequence[str] = ()) -> RunMetrics:
    """Run every stage on synthetic faces, with no download.

    Args:
        out: The output directory.
        overrides: `KEY=VALUE` strings that replace the demo's settings.

    Returns:
        The content of `metrics.json`.

    Raises:
        UserError: If `out` holds the results of real data, or a setting is invalid.
        StageError: If a stage still fails on the workers after its retries.

    Example:
        >>> demo(overrides=["models=all_data"])["test"]["mae"]  # doctest: +SKIP
    """
    from agefair_ray.workflows.demo_data import DEMO_SETTINGS, write_demo_data

    overrides = _list_strings(overrides)
    explicit_settings = _collect_explicit_settings(write_demo_data(out), out)
    return _start_run(None, explicit_settings, None, overrides, DEMO_SETTINGS)


def scan(
    path: PathOrUri,
    out: PathOrUri | None = None,
    *,
    columns: Mapping[str, str] | None = None,
    path_pattern: str | None = None,
    groups: Sequence[str] = (),
    overrides: Sequence[str] = (),
) -> pd.DataFrame:
    r"""List the images and labels of a dataset or a table as a manifest.

    Args:
        path: A dataset's directory, or a table of paths and labels.
        out: A .csv or .parquet file to which the manifest is also written.
        columns: For a table, maps manifest column names to the table's own.
        path_pattern: For a table without paths, builds them from its columns: `img/{id}.jpg`.
        groups: Group columns to keep in addition to gender and ethnicity.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The manifest, with one row per image.

    Raises:
        UserError: If the format is unknown, a required column is missing, or `out` is an input.

    Example:
        >>> import pathlib, tempfile
        >>> with tempfile.TemporaryDirectory() as directory:
        ...     pathlib.Path(directory, "a.jpg").touch()
        ...     _ = pathlib.Path(directory, "labels.csv").write_text("path,years\na.jpg,31\n")
        ...     manifest = scan(f"{directory}/labels.csv", columns={"age": "years"})
        >>> manifest["age"].tolist()
        [31.0]
    """
    from agefair_ray.config.loader import load_config
    from agefair_ray.workflows.dataset_scan import scan_dataset

    source = {"path": os.fspath(path), "columns": dict(columns or {}), "path_pattern": path_pattern}
    explicit_settings = {"data": [source], "groups": _list_strings(groups)}
    return scan_dataset(load_config(None, _list_strings(overrides), explicit_settings), out)


def predict(
    model: PathOrUri,
    images: PathOrUri | Sequence[PathOrUri],
    out: PathOrUri | None = None,
    *,
    detector: PathOrUri | None = None,
    aligned: bool = False,
    over: Sequence[float] = (18,),
    coverage: float = 0.9,
    address: str | None = None,
) -> pd.DataFrame:
    """Estimate the age of every face in some images. `AgeModel` stays loaded between calls.

    Args:
        model: The directory of a saved model, or of its run.
        images: Image files, or directories of them.
        out: A .csv or .parquet file to which the predictions are also written.
        detector: `insightface`, `yunet` or a weights file. By default, the model's own.
        aligned: The images are aligned face crops, so no detector runs.
        over: The ages for which the probability of being at least that old is computed.
        coverage: The fraction of true ages that the prediction intervals contain.
        address: The address of a Ray cluster, or `local` for Ray on this machine. Without it,
            Ray is used only for 20,000 images or more.

    Returns:
        One row per face, and one for each image without a usable face.

    Raises:
        UserError: If the model, the detector or an argument is invalid, or `out` is an input.
        StageError: If prediction fails on Ray's workers.

    Example:
        >>> predict("runs/UTKFace", "photos", over=[16, 18])["predicted_age"]  # doctest: +SKIP
    """
    from agefair_ray.workflows.image_prediction import predict_images

    return predict_images(
        model,
        _list_strings(images),
        out,
        detector=detector,
        is_aligned=aligned,
        over=over,
        coverage=coverage,
        address=address,
    )


def audit(
    predictions: PathOrUri | pd.DataFrame | Sequence[PathOrUri] | Mapping[str, Any],
    out: PathOrUri | None = None,
    *,
    manifest: PathOrUri | pd.DataFrame | None = None,
    groups: Sequence[str] = (),
    columns: Mapping[str, str] | None = None,
    predicted: Sequence[str] = (),
    split: str | None = None,
    limits: Mapping[str, Any] | None = None,
    overrides: Sequence[str] = (),
) -> AuditResult:
    """Evaluate the accuracy and fairness of any age model from its predictions.

    Args:
        predictions: A table or a vendor's saved responses. For several systems, a list of files
            or a mapping from each system's name.
        out: An .html file to which a report is written.
        manifest: The true ages and groups, joined by path. By default they are read from the
            first table of `predictions`.
        groups: The group columns. By default, gender and ethnicity.
        columns: Maps the audit's column names to the tables' own.
        predicted: The prediction column of each system, if one table holds several.
        split: Audit only this split of the labels.
        limits: Any of `max_mae`, `max_group_mae`, `max_gap`, `max_unanswered` and `require_fair`.
        overrides: `KEY=VALUE` strings that replace settings.

    Returns:
        The metrics and the `verdict`. `passed` says whether `limits` are shown to hold.

    Raises:
        UserError: If a table is unreadable or ambiguous, or `out` is an input.

    Example:
        >>> import pandas as pd
        >>> rows = pd.DataFrame({"age": [20, 30], "predicted_age": [22, 29], "gender": ["f", "m"]})
        >>> result = audit(rows)
        >>> result["mae"], result["verdict"]["status"]
        (1.5, 'inconclusive')
    """
    from agefair_ray.config.loader import load_config
    from agefair_ray.workflows.prediction_audit import audit_predictions

    explicit_settings = {"groups": _list_strings(groups)} if groups else {}
    return audit_predictions(
        load_config(None, _list_strings(overrides), explicit_settings),
        predictions,
        out,
        manifest=manifest,
        column_mapping=columns or {},
        prediction_columns=_list_strings(predicted),
        split=split,
        limits=limits or {},
    )


def export(model: PathOrUri, out: PathOrUri) -> str:
    """Write a saved model as one ONNX file.

    Args:
        model: The directory of a saved model, or of its run.
        out: The .onnx file to write.

    Returns:
        Instructions for preparing the network's input. The file's metadata also holds them.

    Raises:
        UserError: If the model is unreadable or cannot be exported, or `out` is not an .onnx file.

    Example:
        >>> print(export("runs/UTKFace", "age.onnx"))  # doctest: +SKIP
    """
    if not os.fspath(out).lower().endswith(".onnx"):
        raise UserError(f"Cannot write the model to {out}: name a file that ends in .onnx.")

    from agefair_ray.workflows.model_export import export_model

    return export_model(model, out)


def _start_run(
    config: PathOrUri | None,
    explicit_settings: Mapping[str, Any],
    address: str | None,
    overrides: Sequence[str],
    default_overrides: Sequence[str] = (),
) -> RunMetrics:
    """Implement `run`. Unlike `overrides`, `default_overrides` may apply to no trained model."""
    from agefair_ray.config.validation import check_model_settings, check_settings_used_by_models
    from agefair_ray.workflows import preflight

    overrides = _list_strings(overrides)
    settings, output_directory = preflight.load_job_config(
        config, [*default_overrides, *overrides], explicit_settings
    )
    check_model_settings(settings)
    check_settings_used_by_models(settings.models, overrides)
    manifest = preflight.load_manifest(settings)
    manifest = preflight.append_test_sets(manifest, settings, settings.test_data)
    detector_weights = preflight.load_detector_weights(settings, settings.test_data)

    from agefair_ray.workflows.alignment_defaults import resolve_input_size, resolve_margin
    from agefair_ray.workflows.training_run import run_training

    settings = resolve_margin(resolve_input_size(settings), manifest, detector_weights)
    return run_training(settings, manifest, detector_weights, output_directory, address)


def _collect_explicit_settings(
    data: PathOrUri | Sequence[PathOrUri],
    out: PathOrUri | None,
    test_data: PathOrUri | Sequence[PathOrUri] = (),
) -> dict[str, Any]:
    explicit_settings: dict[str, Any] = {}
    if data_paths := _list_strings(data):
        explicit_settings["data"] = data_paths
    if test_paths := _list_strings(test_data):
        explicit_settings["test_data"] = test_paths
    if out:
        explicit_settings["out"] = os.fspath(out)
    return explicit_settings


def _list_strings(value: PathOrUri | Sequence[PathOrUri]) -> list[str]:
    """Return one path or name, or several, as a list of strings."""
    is_scalar = isinstance(value, str | bytes) or not isinstance(value, Iterable)
    # A file object iterates over its lines, and a table over its column names.
    is_data = hasattr(value, "read") or hasattr(value, "columns")
    items: list[Any] = [value] if is_scalar or is_data else list(value)  # type: ignore[arg-type]
    for item in items:
        if not isinstance(item, str | os.PathLike):
            raise UserError(
                f"Expected a path or a name, got {type(item).__name__}. For images in memory, "
                "use `AgeModel.predict`."
            )
    return [os.fspath(item) for item in items]
