"""Scans of the published datasets' real file names and label files."""

import shutil

import pytest

from agefair_ray import UserError, scan
from tests.unit.data.test_datasets import count_values, get_rows, write_files


@pytest.fixture
def datasets_directory(test_data_directory):
    return test_data_directory / "data"


def test_scan_reads_utkface_file_names(datasets_directory):
    manifest = scan(datasets_directory / "UTKFace")
    assert count_values(manifest["status"]) == {"ok": 18_957, "age_out_of_range": 14}
    assert manifest[["gender", "ethnicity"]].isna().sum().tolist() == [3, 3]


def test_scan_reads_fgnet_file_names(datasets_directory):
    manifest = scan(datasets_directory / "FGNET")
    assert count_values(manifest["status"]) == {"ok": 495}
    assert manifest["subject"].nunique() == 41


@pytest.mark.parametrize(
    ("directory_name", "expected_age_range", "expected_genders", "expected_ethnicities"),
    [
        (
            "APPA-REAL",
            (1, 100),
            {"male": 2_860, "female": 2_753},
            {"white": 4_893, "asian": 545, "black": 175},
        ),
        ("AFAD", (15, 72), {"male": 4_289, "female": 2_711}, {"asian": 7_000}),
        ("wiki_crop", (1, 100), {"male": 2_201, "female": 731}, {}),
        ("All-Age-Faces", (2, 80), {"female": 1_114, "male": 886}, {}),
    ],
)
def test_scan_reads_ages_and_groups_of_existing_images(
    datasets_directory, directory_name, expected_age_range, expected_genders, expected_ethnicities
):
    directory = datasets_directory / directory_name
    if not directory.is_dir():
        pytest.skip(f"{directory} is absent")
    valid_rows = scan(directory).query("status == 'ok'")
    assert len(valid_rows) == len(list(directory.rglob("*.jpg")))
    assert (valid_rows["age"].min(), valid_rows["age"].max()) == expected_age_range
    assert count_values(valid_rows["gender"]) == expected_genders
    assert count_values(valid_rows["ethnicity"]) == expected_ethnicities


def test_scan_reads_fairface_age_bands(datasets_directory):
    manifest = scan(datasets_directory / "FairFace")
    assert count_values(manifest["status"]) == {"ok": 600}
    assert manifest["ethnicity"].nunique() == 7
    assert manifest["age"].isna().all()
    assert get_rows(manifest[:1], "age_band_low", "age_band_high") == [[3, 9]]
    assert set(manifest.query("age_band_high.isna()")["age_band_low"]) == {70}


def test_age_band_converted_to_date_raises_user_error(datasets_directory):
    with pytest.raises(UserError, match="row 2: age '03-Sep' is a date: spreadsheet damage"):
        scan(datasets_directory / "labels" / "fairface" / "saved_by_a_spreadsheet.csv")


def test_scan_builds_london_paths_from_pattern(datasets_directory):
    directory = datasets_directory / "London"
    manifest = scan(directory, path_pattern="neutral_front/{face_id}_03.jpg")
    assert (len(manifest), manifest["age"].count(), manifest["subject"][0]) == (102, 100, "001")
    assert manifest["path"].isin(map(str, (directory / "neutral_front").iterdir())).sum() == 21


def test_table_without_path_column_raises_user_error(datasets_directory):
    with pytest.raises(UserError, match="--pattern"):
        scan(datasets_directory / "London")


def test_scan_reads_wiki_label_file(datasets_directory, tmp_path):
    directory = write_files(tmp_path / "wiki_crop", {"17/10000217_1981-05-05_2009.jpg": ""})
    shutil.copy(datasets_directory / "labels" / "imdb_wiki" / "wiki.mat", directory)
    manifest = scan(tmp_path)
    statuses = count_values(manifest["status"])
    assert (len(manifest), manifest["gender"].isna().sum()) == (62_328, 2_643)
    assert (statuses["no_face"], statuses["several_faces"], statuses["ok"]) == (18_016, 4_096, 1)
    assert get_rows(manifest[:1], "age", "gender", "subject") == [[28, "male", "samijauhojarvi"]]
    assert (manifest["age"] < 0).sum() == pytest.approx(1290, abs=15)
    assert (manifest["age"] > 100).sum() == pytest.approx(490, abs=15)
    assert "missing_file" not in set(manifest.query("age < 0 or age > 100")["status"])


def test_scan_reads_cacd_label_file(datasets_directory):
    manifest = scan(datasets_directory / "labels" / "cacd")
    assert (len(manifest), manifest["subject"].nunique()) == (163_446, 2_000)
    ages = manifest["age"]
    assert (ages.count(), ages.min(), ages.max()) == (163_446, 14, 62)


def test_scan_takes_coral_afad_labels_from_paths(datasets_directory):
    manifest = scan(datasets_directory / "labels" / "afad" / "coral_afad_test.csv")
    assert get_rows(manifest[:1], "age", "gender", "ethnicity") == [[39, "female", "asian"]]


def test_scan_joins_appa_real_ages_and_groups(datasets_directory, tmp_path):
    shutil.copytree(datasets_directory / "labels" / "appa_real", tmp_path / "categories")
    header = "file_name,num_ratings,apparent_age_avg,apparent_age_std,real_age\n"
    files = {"gt_avg_test.csv": header + "005614.jpg,26,26.23,4.00,29\n", "test/005614.jpg": ""}
    manifest = scan(write_files(tmp_path, files | {"test/005614.jpg_face.jpg": ""}))
    assert count_values(manifest["ethnicity"]) == {"white": 6_686, "asian": 674, "black": 231}
    valid_rows = manifest.query("status == 'ok'")
    assert get_rows(valid_rows, "age", "gender", "published_split") == [[29, "male", "test"]]


def test_scan_reads_megaage_asian_lists(datasets_directory):
    manifest = scan(datasets_directory / "labels" / "megaage_asian")
    assert (len(manifest), manifest["age"].min(), manifest["age"].max()) == (3_945, 1, 69)
    assert count_values(manifest["ethnicity"]) == {"asian": 3_945}
