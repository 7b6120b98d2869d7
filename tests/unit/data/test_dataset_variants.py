"""Scans of partial or re-saved copies of All-Age-Faces and APPA-REAL."""

import pytest

from agefair_ray import UserError, scan
from tests.unit.data.test_datasets import get_rows, write_files

FILENAMES = ["07380A80.jpg", "07381A02.jpg"]
ORIGINALS = [f"original images/{filename}" for filename in FILENAMES]
CROPS = [f"aglined faces/{filename}" for filename in FILENAMES]
APPA_REAL_AGES = "file_name,real_age\n0.jpg,10\n1.jpg,11\n2.jpg,12\n3.jpg,13\n"


def write_images(directory, paths):
    return write_files(directory, dict.fromkeys(paths, ""))


@pytest.mark.parametrize(
    ("paths", "expected_paths"),
    [
        (ORIGINALS, ORIGINALS),
        (ORIGINALS + CROPS, ORIGINALS),
        (CROPS, CROPS),
        (ORIGINALS[:1] + CROPS, [ORIGINALS[0], CROPS[1]]),
    ],
    ids=["originals", "both", "crops", "incomplete_originals"],
)
def test_all_age_faces_has_one_row_per_photo(tmp_path, paths, expected_paths):
    manifest = scan(write_images(tmp_path, paths)).sort_values("age", ascending=False)
    assert manifest["path"].tolist() == [f"{tmp_path}/{path}" for path in expected_paths]
    assert get_rows(manifest, "source", "age", "gender", "ethnicity", "status") == [
        ["All-Age-Faces", 80, "female", "?", "ok"],
        ["All-Age-Faces", 2, "male", "?", "ok"],
    ]


@pytest.mark.parametrize("subdirectory", ["original images", "aglined faces"])
def test_all_age_faces_image_directory_is_a_source(tmp_path, subdirectory):
    manifest = scan(write_images(tmp_path, ORIGINALS + CROPS) / subdirectory)
    assert get_rows(manifest, "age", "gender") == [[80, "female"], [2, "male"]]


def test_all_age_faces_unrecognized_name_has_no_labels(tmp_path):
    write_images(tmp_path, [*ORIGINALS, "z/landmarks.jpg"])
    manifest = scan(write_files(tmp_path, {"image sets/train.txt": "07380A80.jpg 0\n"}))
    assert get_rows(manifest, "gender", "published_split", "status") == [
        ["female", "train", "ok"],
        ["male", "?", "ok"],
        ["?", "?", "unrecognised_name"],
    ]


@pytest.mark.parametrize(
    ("line_format", "encoding"),
    [
        ("{} {}\n", "utf-8"),
        ("{} {}\r\n\r\n", "utf-8-sig"),
        ("{}\t{}\r\n", "utf-16"),
        ('file,gender\n"{}","{}"\n', "utf-8"),
        ("original images\\{};{}", "utf-8"),
    ],
)
def test_all_age_faces_lists_give_splits_and_flag_genders(tmp_path, capsys, line_format, encoding):
    list_directory = write_images(tmp_path, ORIGINALS) / "Image_Sets"
    list_directory.mkdir()
    for split, filename in zip(("train", "val"), FILENAMES, strict=True):
        content = line_format.format(filename.upper(), 0).encode(encoding)
        (list_directory / f"{split}.txt").write_bytes(content)
    actual = get_rows(scan(tmp_path), "published_split", "gender")
    assert actual == [["train", "female"], ["validation", "?"]]
    assert "for 1 of 2 images" in capsys.readouterr().err


def test_sidecar_table_fills_all_age_faces_ethnicity(tmp_path):
    write_images(tmp_path, ORIGINALS + CROPS)
    manifest = scan(write_files(tmp_path, {"groups.csv": "file,race\n07381A02.jpg,Asian\n"}))
    assert get_rows(manifest, "age", "ethnicity") == [[80, "?"], [2, "asian"]]


def test_user_table_takes_precedence_over_all_age_faces_format(tmp_path):
    files = {"00001A02.jpg": "", "labels.csv": "path,age,gender\n00001A02.jpg,40,male\n"}
    manifest = scan(write_files(tmp_path / "badges", files))
    assert get_rows(manifest, "source", "age", "gender") == [["badges", 40, "male"]]


def test_all_age_faces_with_another_dataset_raises_user_error(tmp_path):
    write_files(write_images(tmp_path, ORIGINALS), {"gt_avg_train.csv": APPA_REAL_AGES})
    with pytest.raises(UserError, match="contains APPA-REAL and All-Age-Faces"):
        scan(tmp_path)


@pytest.mark.parametrize("source_path", [".", "gt_avg_train.csv"])
def test_appa_real_crop_replaces_only_an_absent_photo(tmp_path, source_path):
    filenames = ["0.jpg", "0.jpg_face.jpg", "1.jpg_face.jpg", "2.JPG_face.JPG"]
    write_images(tmp_path / "train", filenames)
    manifest = scan(write_files(tmp_path, {"gt_avg_train.csv": APPA_REAL_AGES}) / source_path)
    manifest["path"] = manifest["path"].str.removeprefix(f"{tmp_path}/train/")
    assert get_rows(manifest, "path", "age", "status") == [
        ["0.jpg", 10, "ok"],
        ["1.jpg_face.jpg", 11, "ok"],
        ["2.JPG_face.JPG", 12, "ok"],
        ["3.jpg", 13, "missing_file"],
    ]


def test_appa_real_split_directory_error_suggests_the_parent(tmp_path):
    write_files(tmp_path, {"gt_avg_train.csv": APPA_REAL_AGES, "train/0.jpg_face.jpg": ""})
    with pytest.raises(UserError, match="parent directory"):
        scan(tmp_path / "train")
