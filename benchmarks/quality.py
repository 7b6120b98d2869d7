"""Compute the metrics of docs/results.md that a run does not report.

python benchmarks/quality.py RUN_DIRECTORY FGNET_DIRECTORY
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_auc_score

import agefair_ray
from agefair_ray.config.loader import load_config
from agefair_ray.data.augmentation.policies import assign_sampled_recipes
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.augmentation.transforms import apply_recipe
from agefair_ray.data.faces.alignment import decode_face
from agefair_ray.data.faces.store import FaceStore, read_fingerprints
from agefair_ray.storage.filesystem import read_range

TEST_FACE_COUNT = 1000


def read_face_index(run_directory: Path) -> pd.DataFrame:
    """Return the shard and byte range of each face in the run's cache."""
    (store_directory,) = run_directory.glob("cache/faces-*")
    return FaceStore(str(store_directory)).read_index().drop(columns=["face_id", "status"])


def read_stored_faces(run_directory: Path) -> pd.DataFrame:
    """Return the run's manifest, joined with the face index."""
    return pd.read_parquet(run_directory / "manifest.parquet").merge(
        read_face_index(run_directory), on="path"
    )


def compute_max_cross_split_similarity(faces: pd.DataFrame) -> float:
    """Compare all pairs across splits, also mirrored. A run compares only candidate pairs."""
    fingerprints = read_fingerprints(faces)
    norms = np.linalg.norm(fingerprints, axis=1, keepdims=True).astype(np.float32)
    fingerprints = fingerprints / norms
    mirrored = fingerprints * np.tile(np.float32([1, -1]), fingerprints.shape[1] // 2)
    splits = faces["split"].to_numpy()
    return max(
        float((variant[splits == split] @ fingerprints[splits != split].T).max())
        for split in ("validation", "test")
        for variant in (fingerprints, mirrored)
    )


def report_llr(run_directory: Path, faces: pd.DataFrame) -> None:
    """Print how well the log-likelihood ratio separates clean faces from altered ones."""
    face_size = load_config(run_directory / "config.yaml").faces.size
    rng = np.random.default_rng(0)
    rows = assign_sampled_recipes(
        faces.sample(min(TEST_FACE_COUNT, len(faces)), random_state=0), "fine_grained", rng
    )
    with tempfile.TemporaryDirectory() as directory:
        for index, (_, row) in enumerate(rows.iterrows()):
            face = decode_face(
                read_range(row["shard"], row["offset"], row["length"]), face_size, face_size
            )
            variants = {
                "clean": face,
                "fine-grained": apply_recipe(face, row[RECIPE_COLUMNS].tolist()),
                "noise": rng.integers(0, 256, face.shape, np.uint8),
                "upside-down": face[::-1],
            }
            for variant_name, image in variants.items():
                Image.fromarray(image).save(f"{directory}/{index}_{variant_name}.bmp")
        predictions = agefair_ray.predict(run_directory, directory, aligned=True)
        single_image_scores = [
            agefair_ray.predict(run_directory, path, aligned=True)["llr"][0]
            for path in predictions["path"][:4]
        ]
    variant_names = predictions["path"].str.extract(r"\d_([a-z-]+)\.bmp$")[0]
    scores = dict(list(predictions["llr"].groupby(variant_names)))
    clean_scores = scores.pop("clean")
    for variant_name, variant_scores in scores.items():
        auroc = roc_auc_score(
            [1] * len(clean_scores) + [0] * len(variant_scores),
            pd.concat([clean_scores, variant_scores]),
        )
        print(f"AUROC of llr, clean against {variant_name}: {auroc:.3f}")
    max_change = np.abs(single_image_scores - predictions["llr"][:4]).max()
    print(f"Largest change of llr when scored alone: {max_change:.3f}")


def report_fgnet(run_directory: Path, fgnet_directory: str) -> None:
    """Print the detection count and the MAE on FG-NET."""
    predictions = agefair_ray.predict(run_directory, fgnet_directory)
    rows = agefair_ray.scan(fgnet_directory).merge(
        predictions[predictions["face_index"] == 0], on="path"
    )
    mae = (rows["predicted_age"] - rows["age"]).abs().mean()
    photo_count = predictions["path"].nunique()
    print(f"FG-NET: a face in {len(rows)} of {photo_count} photos, MAE {mae:.2f}")


def main(run_directory: Path, fgnet_directory: str) -> None:
    """Print all metrics for the run in `run_directory`."""
    faces = read_stored_faces(run_directory)
    print(f"A face in {(faces['length'] > 0).sum():,} of {len(faces):,} images examined")
    max_similarity = compute_max_cross_split_similarity(faces.dropna(subset="split"))
    print(f"Closest pair across splits: {max_similarity:.3f}")
    report_llr(run_directory, faces.query("split == 'test' and status == 'ok'"))
    report_fgnet(run_directory, fgnet_directory)


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute(), sys.argv[2])
