"""One run of `agefair demo`, and the commands that read its output directory."""

import io
import json
import re
import shutil
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import ray
from PIL import Image
from safetensors.numpy import load_file
from scipy.stats import betabinom

import agefair_ray
from agefair_ray.cli import main
from agefair_ray.config.loader import load_config
from agefair_ray.data.synthetic import generate_synthetic_face
from agefair_ray.devices import DeviceConfig
from agefair_ray.evaluation.schema import RunMetrics
from agefair_ray.modeling.inference.face_size import CANDIDATE_FACE_SIZES
from agefair_ray.modeling.inference.saved_model import SavedModel
from agefair_ray.reporting.templating import render_template
from agefair_ray.storage import filesystem
from agefair_ray.workflows.augmentation_job import AugmentationMetrics
from tests.helpers.builders import compute_auroc, run_cli, validate_metrics_file


@pytest.fixture(scope="module")
def demo_run(tmp_path_factory):
    run_directory = tmp_path_factory.mktemp("demo")
    completed_process = run_cli("demo", "--out", run_directory)
    assert completed_process.returncode == 0, completed_process.stderr
    return run_directory, completed_process


@pytest.fixture
def run_directory(demo_run):
    return demo_run[0]


@pytest.fixture
def metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


@pytest.fixture
def held_out_predictions(run_directory):
    return pd.read_parquet(run_directory / "predictions.parquet")


def assert_coverage_is_nominal(actual_coverage, nominal_coverage, metrics):
    """Assert that the covered test faces are within the 99% interval of their expected count.

    The count is binomial, with a probability that has a beta distribution over calibration splits.
    """
    test_count = metrics["intervals"]["n"]
    rank_count = metrics["intervals"]["calibration_images"] + 1
    min_count, max_count = betabinom.interval(
        0.99, test_count, nominal_coverage * rank_count, (1 - nominal_coverage) * rank_count
    )
    assert min_count <= round(actual_coverage * test_count) <= max_count


def test_terminal_and_report_state_that_data_is_synthetic(demo_run):
    run_directory, completed_process = demo_run
    assert "synthetic" in completed_process.stderr
    assert "synthetic" in (run_directory / "report.html").read_text()


def test_ray_output_goes_only_to_run_log(demo_run):
    run_directory, completed_process = demo_run
    terminal_output = completed_process.stdout + completed_process.stderr
    ray_markers = ["INFO", "WARNING", "Warning", "pid=", ".cc:", "raylet", "Ray instance"]
    assert [marker for marker in ray_markers if marker in terminal_output] == []
    assert "Started a local Ray instance" in (run_directory / "run.log").read_text()


def test_run_log_includes_preflight_records(run_directory):
    assert "Found 1,500 images in drawings." in (run_directory / "run.log").read_text()


def test_run_metrics_match_schema(run_directory):
    validate_metrics_file(run_directory, RunMetrics)


def test_all_models_outperform_median_baseline(metrics, held_out_predictions):
    baseline_mae = (held_out_predictions["age"] - held_out_predictions["age"].median()).abs().mean()
    models = metrics["models"]
    assert list(models) == ["all_data", "curated", "augmented", "fair"]
    for model_name, model in models.items():
        errors = held_out_predictions[f"predicted_age_{model_name}"] - held_out_predictions["age"]
        assert model["test"]["mae"] == pytest.approx(errors.abs().mean(), abs=1e-5)
        assert model["test"]["mae"] < baseline_mae / 3
        assert model["test"]["attributes"]["gender"]["fairness_score_chance"] > 0
    added_count = models["augmented"]["training_images"] - models["curated"]["training_images"]
    assert added_count == metrics["augmentation"]["selected"] > 0


def test_fair_model_differs_from_baseline_only_in_output_layer(
    run_directory, metrics, held_out_predictions
):
    stage_kinds = [stage["kind"] for stage in metrics["stages"]]
    assert (stage_kinds.count("train"), stage_kinds.count("correct")) == (3, 1)
    (weights_path,) = run_directory.glob("cache/correct-*/*/weights.safetensors")
    fair_weights = load_file(weights_path)
    changed_keys_by_model = [
        {key for key in fair_weights if not np.array_equal(fair_weights[key], weights[key])}
        for weights in map(load_file, run_directory.glob("cache/train-*/*/weights.safetensors"))
    ]
    assert {"head.weight", "head.bias"} in changed_keys_by_model
    ages = held_out_predictions
    assert (ages["predicted_age_fair"] - ages["predicted_age_all_data"]).abs().max() > 0.01


@pytest.fixture(scope="module")
def changed_run(demo_run, tmp_path_factory):
    """A rerun of the demo with other fairness settings, and with an external test set.

    The test set has 40 new faces without group labels, and a mirrored image of the demo's data.
    """
    test_directory, rng = tmp_path_factory.mktemp("test_data"), np.random.default_rng(1)
    rows = pd.DataFrame({"path": [f"{index}.png" for index in range(41)], "age": range(10, 51)})
    for file_name, age in rows[1:].itertuples(index=False):
        Image.fromarray(generate_synthetic_face(age, "male", "amber", rng)).save(
            test_directory / file_name
        )
    original_image = Image.open(demo_run[0] / "drawings" / "0000.jpg")
    original_image.transpose(Image.FLIP_LEFT_RIGHT).save(test_directory / "0.png")
    rows.to_csv(test_directory / "kiosk.csv", index=False)
    copied_directory = shutil.copytree(demo_run[0], tmp_path_factory.mktemp("changed") / "copy")
    rerun_metrics = agefair_ray.run(
        demo_run[0] / "config.yaml",
        test_data=test_directory / "kiosk.csv",
        out=copied_directory,
        overrides=["fairness.gap_weight=0", "models=[all_data,fair]", "evaluation.resamples=100"],
    )
    return copied_directory, rerun_metrics


def test_external_test_set_is_predicted_without_its_duplicate(changed_run):
    output_directory, rerun_metrics = changed_run
    validate_metrics_file(output_directory, RunMetrics)
    test_set = rerun_metrics["external_tests"]["kiosk"]
    assert (test_set["n"], test_set["excluded"]) == (40, {"copy_in_pool": 1})
    rows = pd.read_parquet(output_directory / "external_predictions.parquet")
    expected = agefair_ray.predict(output_directory, rows["path"], aligned=True)
    for column in ("predicted_age", "age_low", "age_high"):
        np.testing.assert_allclose(rows[column], expected[column], atol=0.2)
    assert test_set["mae"] == pytest.approx((rows["predicted_age"] - rows["age"]).abs().mean())


def test_test_data_affects_no_other_result(changed_run, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "init", None)
    original_directory = changed_run[0]
    copied_directory = shutil.copytree(original_directory, tmp_path / "copy")
    rerun_metrics = agefair_ray.run(
        original_directory / "config.yaml", out=copied_directory, overrides=["test_data=[]"]
    )
    assert all(stage["reused"] for stage in rerun_metrics["stages"])
    for file_name in ("model/model.json", "manifest.parquet", "predictions.parquet"):
        expected = (original_directory / file_name).read_bytes()
        assert (copied_directory / file_name).read_bytes() == expected, file_name
    assert pd.read_parquet(copied_directory / "external_predictions.parquet").empty


def test_changed_fairness_settings_reuse_embeddings(changed_run):
    copied_directory, rerun_metrics = changed_run
    is_reused_by_kind = {stage["kind"]: stage["reused"] for stage in rerun_metrics["stages"]}
    assert [is_reused_by_kind[kind] for kind in ("train", "sample")] == [True, True]
    assert not is_reused_by_kind["correct"]
    ages = pd.read_parquet(copied_directory / "predictions.parquet")
    np.testing.assert_allclose(
        ages["predicted_age_fair"], ages["predicted_age_all_data"], atol=0.01
    )
    report = (copied_directory / "report.html").read_text()
    assert "gap by gender and ethnicity is corrected" in report


def test_curation_augmentation_and_training_use_only_training_split(run_directory, metrics):
    manifest = pd.read_parquet(run_directory / "manifest.parquet")
    assert len(manifest) == 1500
    assert (manifest.query("split == 'test' and status == 'ok'").shape[0]) == metrics["test"]["n"]
    training_ids = set(manifest.query("split == 'train'")["face_id"])
    curated_ids = set(manifest.query("curated")["face_id"])
    augmented_ids = set(pd.read_parquet(run_directory / "recipes.parquet")["face_id"])
    assert augmented_ids <= curated_ids < training_ids
    model = SavedModel.from_directory(str(run_directory / "model"))
    assert set(model.training_face_ids) <= training_ids


def test_only_gallery_embeds_face_images(run_directory):
    report = (run_directory / "report.html").read_text()
    assert report.count("data:image/") == report.count("data:image/svg") == 12
    assert str(run_directory) not in report
    assert (run_directory / "gallery.html").read_text().count("data:image/jpeg") == 80


def test_rerun_from_resolved_config_starts_no_ray(run_directory, metrics, tmp_path, monkeypatch):
    monkeypatch.setattr(ray, "init", None)
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    rerun_metrics = agefair_ray.run(run_directory / "config.yaml", out=copied_directory)
    assert all(stage["reused"] for stage in rerun_metrics["stages"])
    assert rerun_metrics["models"] == metrics["models"]
    assert load_config(copied_directory / "config.yaml").training.epochs == 5


def test_predict_reproduces_test_predictions(run_directory, held_out_predictions):
    predictions = agefair_ray.predict(
        run_directory / "model", held_out_predictions["path"], aligned=True
    )
    np.testing.assert_allclose(
        predictions["predicted_age"], held_out_predictions["predicted_age"], atol=0.1
    )
    assert not predictions["seen_in_training"].any()


def test_llr_detects_ood_images_independently_of_batch(
    run_directory, held_out_predictions, tmp_path
):
    paths = held_out_predictions["path"][:40].tolist()
    rng = np.random.default_rng(0)
    for index, path in enumerate(paths):
        Image.open(path).rotate(180).save(tmp_path / f"rotated{index}.png")
        Image.fromarray(rng.integers(0, 256, (96, 96, 3), np.uint8)).save(tmp_path / f"{index}.png")
    batch_scores = agefair_ray.predict(run_directory, [*paths, tmp_path], aligned=True)["llr"]
    assert compute_auroc(batch_scores[:40], batch_scores[40:]) > 0.95
    single_scores = agefair_ray.predict(run_directory, paths[39], aligned=True)["llr"]
    assert single_scores[0] == pytest.approx(batch_scores[39], abs=0.02)


def test_predict_command_reports_status_of_unaligned_photos(
    run_directory, test_data_directory, detector_file, tmp_path, monkeypatch
):
    monkeypatch.setenv("AGEFAIR_DETECTOR", str(detector_file))
    portraits = sorted((test_data_directory / "data" / "London" / "neutral_front").iterdir())[:2]
    pair_pixels = np.hstack([Image.open(path) for path in portraits])
    Image.fromarray(pair_pixels).save(tmp_path / "a_pair.jpg")
    Image.new("RGB", (300, 200), "gray").save(tmp_path / "blank.png")
    (tmp_path / "truncated.jpg").write_bytes(portraits[0].read_bytes()[:30_000])
    output_path = tmp_path / "ages.csv"
    with pytest.raises(SystemExit) as exit_info:
        main(["predict", str(run_directory / "model"), str(tmp_path), "--out", str(output_path)])
    assert exit_info.value.code == 0
    rows = pd.read_csv(output_path)
    assert rows["status"].tolist() == ["ok", "ok", "no_face", "unreadable_image"]
    assert rows["face_index"][:2].tolist() == [0, 1]
    assert sorted(rows["box_left"][:2] > 1350) == [False, True]
    assert rows["predicted_age"].notna().tolist() == [True, True, False, False]


def test_corrupt_and_newer_models_are_rejected(run_directory, tmp_path):
    model_directory = shutil.copytree(run_directory / "model", tmp_path / "model")
    (model_directory / "weights.safetensors").write_bytes(b"")
    with pytest.raises(agefair_ray.UserError, match="missing or damaged"):
        SavedModel.from_directory(str(model_directory))
    (model_directory / "model.json").write_text('{"format_version": 99}')
    with pytest.raises(agefair_ray.UserError, match="Upgrade"):
        SavedModel.from_directory(str(model_directory))


def test_model_records_its_limits_and_framing(run_directory, metrics):
    model = SavedModel.from_directory(str(run_directory / "model"))
    description = model.description
    (predictions_file,) = run_directory.glob("cache/face_size-*/*/predictions.parquet")
    ages = pd.read_parquet(predictions_file)["predicted_age"].to_numpy()
    full_size, smallest, *_, largest = ages.reshape(1 + len(CANDIDATE_FACE_SIZES), -1)
    assert np.abs(smallest - full_size).mean() > np.abs(largest - full_size).mean() > 0
    model_card = (run_directory / "model" / "README.md").read_text()
    assert f"under {description.min_face_size} px" in model_card
    training_images = metrics["models"][description.trained_on]["training_images"]
    assert 0.8 * training_images < sum(description.age_counts) <= training_images
    assert Image.open(io.BytesIO(model.mean_face)).size == (112, 112)


def test_interrupted_rerun_keeps_the_earlier_results(run_directory, tmp_path, monkeypatch):
    copied_directory = shutil.copytree(run_directory, tmp_path / "copy")
    write_bytes = filesystem.write_bytes

    def interrupt_model_write(location, content):
        if location.endswith("gaussians.safetensors"):
            raise KeyboardInterrupt
        write_bytes(location, content)

    monkeypatch.setattr(filesystem, "write_bytes", interrupt_model_write)
    with pytest.raises(KeyboardInterrupt):
        agefair_ray.run(
            copied_directory / "config.yaml",
            out=copied_directory,
            overrides=["evaluation.resamples=100"],
        )
    for file_name in ("config.yaml", "metrics.json", "report.html", "model/model.json"):
        assert (copied_directory / file_name).read_bytes() == (
            run_directory / file_name
        ).read_bytes()
    assert SavedModel.from_directory(str(copied_directory)).training_face_ids
    assert not list(copied_directory.rglob(".staging"))


def test_intervals_and_probabilities_are_calibrated_on_test_split(
    run_directory, metrics, held_out_predictions
):
    assert_coverage_is_nominal(metrics["intervals"]["coverage"], 0.9, metrics)
    predictions = agefair_ray.predict(
        run_directory, held_out_predictions["path"], aligned=True, over=[18, 40], coverage=0.5
    )
    ages = held_out_predictions["age"].to_numpy()
    is_covered = (predictions["age_low"] <= ages) & (ages <= predictions["age_high"])
    assert_coverage_is_nominal(is_covered.mean(), 0.5, metrics)
    assert ((predictions["probability_over_40"] - (ages >= 40)) ** 2).mean() < 0.05
    assert (predictions["probability_over_18"] >= predictions["probability_over_40"]).all()
    assert predictions["unlike_training"].mean() < 0.1


def test_age_model_accepts_paths_bytes_and_arrays(run_directory, held_out_predictions):
    model = agefair_ray.AgeModel(run_directory / "model", aligned=True)
    path = Path(held_out_predictions["path"].iloc[0])
    noise = np.random.default_rng(0).integers(0, 256, (96, 96, 3), np.uint8)
    rows = model.predict([path, path.read_bytes(), np.asarray(Image.open(path)), noise, b"text"])
    assert rows["predicted_age"][:3].tolist() == pytest.approx(
        [rows["predicted_age"][0]] * 3, abs=1e-3
    )
    assert rows["unlike_training"][:4].tolist() == [False, False, False, True]
    assert rows["status"].tolist() == ["ok"] * 4 + ["unreadable_image"]
    assert model.predict(b"text").dtypes.equals(rows.dtypes)
    assert model.predict([]).empty


def test_prediction_on_ray_matches_local_prediction(run_directory, tmp_path):
    (tmp_path / "empty.jpg").write_bytes(b"")
    photos = [tmp_path, *sorted((run_directory / "drawings").glob("*.jpg"))[:300]]
    output_path = tmp_path / "ages.parquet"
    completed_process = run_cli(
        "predict", run_directory, *photos, "--out", output_path, "--aligned", "--address", "local"
    )
    assert completed_process.returncode == 0, completed_process.stderr
    expected = agefair_ray.predict(run_directory, photos, aligned=True)
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected, atol=0.1)


def test_augment_writes_recipes_images_and_metrics(run_directory, tmp_path):
    options = ["--policy", "simclr", "--count", 600, "--keep", 50, "--images", "--aligned"]
    manifest = pd.read_parquet(run_directory / "manifest.parquet")[:300]
    manifest_path, output_directory = tmp_path / "manifest.parquet", tmp_path / "out"
    manifest.to_parquet(manifest_path)
    path_options = ["--data", manifest_path, "--out", output_directory]
    completed_process = run_cli("augment", run_directory, *path_options, *options)
    assert completed_process.returncode == 0, completed_process.stderr
    validate_metrics_file(output_directory, AugmentationMetrics)
    recipes = pd.read_parquet(output_directory / "recipes.parquet")
    assert (len(recipes), recipes["passed"].mean()) == (600, pytest.approx(0.95, abs=0.01))
    assert set(recipes["face_id"]) <= set(manifest.query("split == 'train'")["face_id"])
    written_manifest = agefair_ray.scan(output_directory / "selected_images")
    selected = recipes[recipes["selected"]]
    assert written_manifest["age"].tolist() == selected["age"].tolist()
    scores = agefair_ray.predict(run_directory, written_manifest["path"], aligned=True)["llr"]
    assert len(scores) == 50
    assert np.corrcoef(scores, selected["llr"])[0, 1] > 0.9


def prepare_face_as_described(path, instructions):
    """Follow the export's instructions with OpenCV alone."""
    size, quality, decoding, input_size = re.search(
        r"square to (\d+) px.*quality (\d+).*\((IMREAD_\w+)\).*that to (\d+) px", instructions
    ).groups()
    square = cv2.resize(cv2.imread(path), (int(size),) * 2, interpolation=cv2.INTER_AREA)
    jpeg = cv2.imencode(".jpg", square, [cv2.IMWRITE_JPEG_QUALITY, int(quality)])[1]
    decoded = cv2.imdecode(jpeg, getattr(cv2, decoding))
    return cv2.resize(decoded, (int(input_size),) * 2, interpolation=cv2.INTER_AREA)[..., ::-1]


def test_exported_onnx_matches_saved_model(run_directory, held_out_predictions, tmp_path):
    preprocessing = agefair_ray.export(run_directory, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert session.get_modelmeta().custom_metadata_map["preprocessing"] == preprocessing
    assert b"site-packages" not in (tmp_path / "model.onnx").read_bytes()
    faces = [
        prepare_face_as_described(path, preprocessing) for path in held_out_predictions["path"]
    ]
    model = agefair_ray.AgeModel(run_directory, aligned=True)
    model.device_config = DeviceConfig("cpu", "float32")
    ages = session.run(["age"], {"faces": np.stack(faces)})[0]
    np.testing.assert_allclose(
        ages, model.predict(held_out_predictions["path"])["predicted_age"], atol=0.05
    )


def test_model_card_and_audit_match_run_metrics(run_directory, metrics):
    model_card = (run_directory / "model" / "README.md").read_text()
    assert "synthetic" in model_card
    group_size = metrics["test"]["attributes"]["ethnicity"]["groups"]["teal"]["n"]
    assert f"| ethnicity: teal | {group_size} |" in model_card
    audit = agefair_ray.audit(run_directory / "predictions.parquet")
    assert audit["mae"] == pytest.approx(metrics["test"]["mae"])


def test_model_card_states_clip_usage_restriction(run_directory, metrics):
    default_description = SavedModel.from_directory(str(run_directory / "model")).description
    network = default_description.network.model_copy(
        update={"backbone": "vit_base_patch32_clip_224.openai"}
    )
    clip_description = default_description.model_copy(update={"network": network})
    default_card, clip_card = (
        render_template(
            "model_card.md",
            metrics=metrics,
            model=description,
            source_tables=[],
            terms={},
            weights_terms="apache-2.0",
        )
        for description in (default_description, clip_description)
    )
    assert (b"out of scope" in default_card, b"out of scope" in clip_card) == (False, True)


def test_demo_accepts_subset_of_models(synthetic_labels_path, tmp_path, monkeypatch):
    monkeypatch.setattr(
        "agefair_ray.workflows.demo_data.write_demo_data", lambda _: synthetic_labels_path
    )
    monkeypatch.setattr(
        "agefair_ray.workflows.training_run.run_training", lambda config, *_: config.models
    )
    assert agefair_ray.demo(tmp_path, overrides=["models=[all_data]"]) == ["all_data"]


def test_inspect_detects_mirrored_duplicate_and_split_leakage(run_directory, tmp_path):
    rows = pd.read_csv(run_directory / "drawings" / "labels.csv")[:60].assign(split="train")
    rows["path"] = f"{run_directory}/drawings/" + rows["path"]
    Image.open(rows["path"][0]).transpose(Image.FLIP_LEFT_RIGHT).save(tmp_path / "<mirror>.png")
    mirrored_row = rows[:1].assign(path="<mirror>.png", age=rows["age"][0] + 1, split="test")
    pd.concat([rows, mirrored_row]).to_csv(tmp_path / "labels.csv")
    output_directory = tmp_path / "out"
    completed_process = run_cli(
        "inspect", "--data", tmp_path / "labels.csv", "--out", output_directory, "--aligned"
    )
    assert "Given split test: of 1 images, 1 have a copy in another" in completed_process.stdout, (
        completed_process.stderr
    )
    summary = json.loads((output_directory / "data_audit.json").read_text())
    assert summary["copies"]["sets_that_disagree"] == {"age": 1, "gender": 0, "ethnicity": 0}
    assert sum(summary["ages_by"]["source"]["labels"].values()) == 60
    assert "&lt;mirror&gt;.png" in (output_directory / "data_audit.html").read_text()
    assert pd.read_csv(output_directory / "data_audit.csv")["leaks"].sum() == 2
