"""Write the format fixtures of the installed release, from synthetic faces.

Run it once per format version, with that release installed, and never edit its output:

    python tests/formats/write_fixtures.py SCRATCH_DIRECTORY tests/formats/version_N
"""

import os
import shutil
import sys
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import agefair_ray
from agefair_ray import concepts
from agefair_ray.data.augmentation.policies import assign_sampled_recipes
from agefair_ray.data.augmentation.recipes import RECIPE_COLUMNS
from agefair_ray.data.augmentation.transforms import apply_recipe
from agefair_ray.data.synthetic import write_synthetic_dataset
from agefair_ray.storage.tables import write_table

RUN_SETTINGS = [
    "synthetic=true",
    "aligned=true",
    "models=[all_data,curated,augmented,fair]",
    "faces.size=64",
    "fairness.correction=head",
    "training.backbone=test_resnet",
    "training.pretrained=false",
    "training.input_size=32",
    "training.epochs=12",
    "training.batch_size=16",
    "training.learning_rate=0.004",
]
RUN_FILES = [
    "config.yaml",
    "manifest.parquet",
    "metrics.json",
    "predictions.parquet",
    "recipes.parquet",
]
FACE_COUNT, PREDICTED_FACE_COUNT, RECIPES_PER_POLICY = 400, 6, 6


def write_run(scratch_directory, output_directory):
    labels_file = Path(write_synthetic_dataset(str(scratch_directory / "faces"), FACE_COUNT))
    labels = pd.read_csv(labels_file)
    labels["subject"] = [f"{index // 2:03d}" if index < 200 else None for index in labels.index]
    labels.to_csv(labels_file, index=False)
    run_directory = scratch_directory / "run"
    agefair_ray.run(data=labels_file, out=run_directory, overrides=RUN_SETTINGS)
    shutil.copytree(run_directory / "model", output_directory / "model")
    for file_name in RUN_FILES:
        shutil.copy(run_directory / file_name, output_directory)
    agefair_ray.scan(labels_file, output_directory / "scanned_manifest.csv")


def write_predictions(scratch_directory, output_directory):
    (output_directory / "faces").mkdir()
    for path in sorted(scratch_directory.glob("faces/*.jpg"))[:PREDICTED_FACE_COUNT]:
        Image.open(path).save(output_directory / "faces" / f"{path.stem}.png")
    predictions = agefair_ray.predict(
        output_directory / "model", output_directory / "faces", aligned=True, over=[18, 40]
    )
    predictions["path"] = predictions["path"].map(os.path.basename)
    write_table(predictions, str(output_directory / "expected_predictions.csv"))


def write_rendered_recipes(output_directory):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(index=range(RECIPES_PER_POLICY))
    policies = ["fine_grained", "autoaugment", "simclr"]
    recipes = pd.concat(assign_sampled_recipes(rows, policy, rng) for policy in policies)[
        RECIPE_COLUMNS
    ]
    write_table(recipes, str(output_directory / "rendered_recipes.parquet"))
    face = np.asarray(Image.open(output_directory / "faces" / "0000.png").reduce(2))
    images = [apply_recipe(face, recipe) for recipe in recipes.to_numpy().tolist()]
    Image.fromarray(np.hstack(images)).save(output_directory / "rendered_recipes.png")


def write_release(output_directory):
    rng = np.random.default_rng(0)
    labels = pd.DataFrame(
        {
            "path": [f"images/{rng.bytes(6).hex()}.jpg" for _ in range(240)],
            "concept": rng.choice(["nurse", "Stand-up comedian", "ski_racer"], 240),
            "gender": rng.choice(["F", "male", "Non-binary"], 240, p=[0.3, 0.45, 0.25]),
        }
    )
    labels.to_csv(output_directory / "concept_labels.csv", index=False)
    os.environ["AGEFAIR_HOME"] = str(output_directory / "home")
    concepts.balance(
        output_directory / "concept_labels.csv",
        output_directory / "expected_release.csv",
        attribute="gender",
    )


if __name__ == "__main__":
    scratch_directory, output_directory = (Path(argument).absolute() for argument in sys.argv[1:])
    output_directory.mkdir()
    write_run(scratch_directory, output_directory)
    write_predictions(scratch_directory, output_directory)
    write_rendered_recipes(output_directory)
    write_release(output_directory)
