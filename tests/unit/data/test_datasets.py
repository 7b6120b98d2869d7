"""Scans of generated files in the published datasets' formats."""

import os
import string

import numpy as np
import pandas as pd
import pytest
import scipy.io

from agefair_ray import UserError, scan
from agefair_ray.data.readers.filenames import (
    AFAD_FORMAT,
    AGEDB_FORMAT,
    CACD_FORMAT,
    FGNET_FORMAT,
    UTKFACE_FORMAT,
)


def write_files(directory, contents_by_path):
    """Write text files under `directory`, and return `directory`."""
    for path, content in contents_by_path.items():
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).write_text(content)
    return directory


def count_values(column):
    return column.value_counts().to_dict()


def get_rows(manifest, *columns):
    """Return the values of `columns` as a list of rows, with `?` for null."""
    return manifest[list(columns)].astype(object).fillna("?").to_numpy().tolist()


def test_imdb_age_is_computed_for_first_of_july(tmp_path):
    birth_datenums = [
        pd.Timestamp(day).toordinal() + 366 for day in ("1980-07-01", "1980-07-02", "2001-01-01")
    ]
    fields = {
        "dob": birth_datenums,
        "photo_taken": np.uint16([2000] * 3),
        "full_path": np.array(["a.jpg", "b.jpg", "c.jpg"], dtype=object),
        "name": np.array(["A B", "C D", "E F"], dtype=object),
        "gender": [1, 0, np.nan],
        "face_score": [1.0] * 3,
        "second_face_score": [np.nan] * 3,
    }
    scipy.io.savemat(tmp_path / "imdb.mat", {"imdb": fields})
    assert get_rows(scan(tmp_path), "age", "gender") == [[20, "male"], [19, "female"], [-1, "?"]]


def test_corrupt_matlab_file_raises_user_error(tmp_path):
    (tmp_path / "imdb.mat").write_bytes(b"truncated")
    with pytest.raises(UserError, match="Download it again"):
        scan(tmp_path)


def test_scan_reads_cacd_file_names(tmp_path):
    manifest = scan(write_files(tmp_path, {"CACD2000/53_Zoë_Example_0001.jpg": ""}))
    assert get_rows(manifest, "source", "age", "subject") == [["CACD", 53, "zoeexample"]]


def test_scan_reads_afad_paths(tmp_path):
    files = {"AFAD-Full/20/111/123-0.jpg": "", "AFAD-Full/20/Thumbs.db": ""}
    manifest = scan(write_files(tmp_path, files))
    assert get_rows(manifest, "source", "age", "gender", "subject") == [["AFAD", 20, "male", "?"]]


def test_multi_ethnic_megaage_has_unknown_ethnicity(tmp_path):
    files = {"list/train_name.txt": "1.jpg\n", "list/train_age.txt": "7\n", "train/1.jpg": ""}
    manifest = scan(write_files(tmp_path / "megaage", files))
    assert get_rows(manifest, "age", "ethnicity", "status") == [[7, "?", "ok"]]


def test_megaage_lists_of_different_lengths_raise_user_error(tmp_path):
    files = {"list/train_name.txt": "1.jpg\n", "list/train_age.txt": "7\n8\n", "train/1.jpg": ""}
    with pytest.raises(UserError, match="cannot be paired"):
        scan(write_files(tmp_path, files))


def test_scan_reads_morph_label_file(tmp_path):
    table = (
        "id_num,picture_num,dob,doa,race,gender,facial_hair,age,age_diff,glasses,photo\n"
        "000123,1,01/02/1970,03/04/2004,H,F,,34,,,Album2/000123_1F34.JPG\n"
    )
    manifest = scan(
        write_files(tmp_path, {"morph_2008_nonCommercial.csv": table, "x/000123_1F34.jpg": ""})
    )
    expected = [["MORPH-2", 34, "female", "hispanic", "000123", "ok"]]
    assert (
        get_rows(manifest, "source", "age", "gender", "ethnicity", "subject", "status") == expected
    )


def test_scan_reads_agedb_file_names_and_skips_metadata_files(tmp_path):
    names = ["0_FirstLast_35_f.jpg", "1_First Last_5_M.JPG", "holiday.png"]
    metadata_files = [".DS_Store", "._0_FirstLast_35_f.jpg", "__MACOSX/2_A_3_m.jpg", "Thumbs.db"]
    manifest = scan(write_files(tmp_path, dict.fromkeys(names + metadata_files, "")))
    assert get_rows(manifest, "age", "gender", "subject", "status") == [
        [35, "female", "firstlast", "ok"],
        [5, "male", "firstlast", "ok"],
        ["?", "?", "?", "unrecognised_name"],
    ]


def test_missing_utkface_field_is_unknown(tmp_path):
    names = ["part1/53__0_20170116184028385.jpg", "part2/39_1_20170116174525125.jpg"]
    manifest = scan(write_files(tmp_path, dict.fromkeys(names, "")))
    assert get_rows(manifest, "age", "gender", "ethnicity") == [[53, "?", "white"], [39, "?", "?"]]


def test_user_table_takes_precedence_over_cacd_format(tmp_path):
    files = {
        "12_trip_0001.jpg": "",
        "labels.csv": "path,age\n12_trip_0001.jpg,40\n",
        "x.csv": "a\n",
    }
    assert scan(write_files(tmp_path, files))["age"].tolist() == [40]


def test_scan_skips_non_utf8_file_name(tmp_path, capsys):
    write_files(tmp_path, {"001A02.JPG": "", os.fsdecode(b"Jos\xe9.jpg"): ""})
    assert scan(tmp_path)["status"].tolist() == ["ok"]
    assert "not UTF-8" in capsys.readouterr().err


def test_two_datasets_in_one_directory_raise_user_error(tmp_path):
    fairface_files = {"a/fairface_label_val.csv": "file,age,gender,race\n1.jpg,3-9,Male,White\n"}
    with pytest.raises(UserError, match="FairFace and FG-NET"):
        scan(write_files(tmp_path, fairface_files | {"b/001A02.JPG": ""}))


@pytest.mark.parametrize("seed", range(5))
def test_file_names_match_exactly_one_format(seed):
    rng = np.random.default_rng(seed)
    ages, numbers = rng.integers(10, 100, 50), rng.integers(1000, size=50)
    words = ["".join(rng.choice(list(string.ascii_letters + "éß'-"), 6)) + "x" for _ in ages]
    templates = [
        (UTKFACE_FORMAT, "{age}_1_3_201701{number:011d}.jpg.chip.jpg"),
        (FGNET_FORMAT, "{number:03d}A{age}b.JPG"),
        (AFAD_FORMAT, "{age}/112/{number}-1.jpg"),
        (AGEDB_FORMAT, "{number}_{word}_{age}_m.jpg"),
        (CACD_FORMAT, "{age}_{word}_{word}_{number:04d}.jpg"),
    ]
    for filename_format, template in templates:
        paths = [
            f"/{word}/{number}_{number}/" + template.format(age=age, number=number, word=word)
            for age, number, word in zip(ages, numbers, words, strict=True)
        ]
        assert filename_format.parse_labels(paths)["age"].tolist() == ages.tolist()
        assert [
            candidate_format
            for candidate_format, _ in templates
            if candidate_format.matches_paths(paths)
        ] == [filename_format]


def test_annotations_fill_only_missing_labels(tmp_path):
    (tmp_path / "labels.csv").write_text("path,age,gender\na.jpg,20,\nb.jpg,30,male\nc.jpg,40,\n")
    (tmp_path / "votes.csv").write_text("path,gender\na.jpg,female\nb.jpg,female\nc.jpg,unsure\n")
    manifest = scan(tmp_path / "labels.csv", overrides=[f"data.0.annotations={tmp_path}/votes.csv"])
    assert manifest["gender"].fillna("unknown").tolist() == ["female", "male", "unknown"]
