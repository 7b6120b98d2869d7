"""Directories of real face images for the speed benchmarks, each with a `labels.csv`."""

import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

import agefair_ray

_SCENE_SIZE = (1280, 853)
_PORTRAIT_SIZES = (120, 160, 200)
"""In pixels, within a scene. The face spans about 40% of a portrait."""


def write_crops(data_directory: Path, output_directory: Path, image_count: int) -> Path:
    """Write a sample of UTKFace crops."""
    rows = (
        agefair_ray.scan(data_directory / "UTKFace")
        .query("status == 'ok'")
        .dropna(subset="ethnicity")
    )
    rows = rows.sample(image_count, random_state=0)
    contents = (Path(path).read_bytes() for path in rows["path"])
    return _write_image_set(output_directory, contents, rows[["age", "gender", "ethnicity"]])


def write_portraits(data_directory: Path, output_directory: Path, image_count: int) -> Path:
    """Write the London portraits repeatedly. An appended index prevents deduplication."""
    portrait_contents = [path.read_bytes() for path in _list_london_portraits(data_directory)]
    contents = (
        portrait_contents[index % len(portrait_contents)] + b"%d" % index
        for index in range(image_count)
    )
    return _write_image_set(output_directory, contents, pd.DataFrame({"age": [30] * image_count}))


def write_scenes(data_directory: Path, output_directory: Path, image_count: int) -> Path:
    """Write noise backgrounds with one small London portrait each, labeled with its size."""
    rng, portraits = (
        np.random.default_rng(0),
        [Image.open(path) for path in _list_london_portraits(data_directory)],
    )
    portraits_by_size = {
        size: [portrait.resize((size, size)) for portrait in portraits] for size in _PORTRAIT_SIZES
    }
    sizes = rng.choice(_PORTRAIT_SIZES, image_count)

    def render_scene(size: int) -> bytes:
        noise = rng.integers(0, 256, (54, 80, 3), np.uint8)
        image, buffer = (
            Image.fromarray(noise).resize(_SCENE_SIZE, Image.Resampling.BILINEAR),
            io.BytesIO(),
        )
        corner = rng.integers(np.subtract(_SCENE_SIZE, size))
        image.paste(portraits_by_size[size][rng.integers(len(portraits))], corner.tolist())
        image.save(buffer, "JPEG", quality=90)
        return buffer.getvalue()

    return _write_image_set(
        output_directory, map(render_scene, sizes), pd.DataFrame({"age": 30, "size": sizes})
    )


def _list_london_portraits(data_directory: Path) -> list[Path]:
    return sorted(data_directory.glob("London/neutral_front/*.jpg"))


def _write_image_set(
    output_directory: Path, contents: Iterable[bytes], labels: pd.DataFrame
) -> Path:
    if not (output_directory / "labels.csv").exists():
        output_directory.mkdir(parents=True, exist_ok=True)
        file_names = [f"{index:05d}.jpg" for index in range(len(labels))]
        for file_name, content in zip(file_names, contents, strict=True):
            (output_directory / file_name).write_bytes(content)
        labels.assign(path=file_names).to_csv(output_directory / "labels.csv", index=False)
    return output_directory
