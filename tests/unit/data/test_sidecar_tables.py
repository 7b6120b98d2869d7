"""Label tables for images whose file names encode labels too."""

import pandas as pd
import pytest

from agefair_ray import UserError, scan

AGES = [25, 40, 61]
FILENAME_TEMPLATES = {
    "UTKFace": "{age}_0_2_2017010100000{index:04}.jpg",
    "FG-NET": "{index:03}A{age}.JPG",
    "AFAD": "{age}/111/7-0.jpg",
    "AgeDB": "{index}_Person{index}_{age}_m.jpg",
    "CACD": "{age}_First_Last{index}_0001.jpg",
}


def write_images(directory, format_name, ages=AGES):
    """Create empty images, and return their paths relative to `directory`."""
    paths = [
        f"images/{FILENAME_TEMPLATES[format_name].format(age=age, index=index)}"
        for index, age in enumerate(ages)
    ]
    for path in paths:
        (directory / path).parent.mkdir(parents=True, exist_ok=True)
        (directory / path).touch()
    return paths


def write_labels(file, /, **columns):
    pd.DataFrame(columns).to_csv(file, index=False)
    return file


@pytest.mark.parametrize(("format_name", "offset"), [("CACD", -14), ("AFAD", -15)])
def test_coral_lists_take_ages_from_file_names(tmp_path, format_name, offset):
    paths = write_images(tmp_path, format_name)
    ages = [age + offset for age in AGES]
    table = write_labels(tmp_path / "t.csv", file=paths, age=ages, skin=list("abc"))
    for location in (table, tmp_path):
        manifest = scan(location, groups=["skin"])
        assert manifest["age"].tolist() == AGES
        assert manifest["skin"].tolist() == list("abc")
        assert manifest["subject"].nunique() == (3 if format_name == "CACD" else 0)


@pytest.mark.parametrize("format_name", FILENAME_TEMPLATES)
def test_other_age_offsets_need_confirmation(tmp_path, format_name):
    paths = write_images(tmp_path, format_name)
    table = write_labels(tmp_path / "t.csv", path=paths, age=[age - 21 for age in AGES])
    for location in (table, tmp_path) if format_name == "CACD" else (table,):
        with pytest.raises(UserError, match=f"{format_name} file names by -21 years"):
            scan(location)
    if format_name != "CACD":
        assert scan(tmp_path)["age"].tolist() == AGES
    scan(table, tmp_path / "manifest.csv", columns={"age": "age"})
    assert scan(tmp_path / "manifest.csv")["age"].tolist() == [4, 19, 40]


def test_class_indices_in_place_of_ages_raise_user_error(tmp_path):
    ages = range(20, 80, 5)
    paths = write_images(tmp_path, "UTKFace", ages)
    with pytest.raises(UserError, match="most ages differ"):
        scan(write_labels(tmp_path / "t.csv", path=paths, age=[age // 10 for age in ages]))


def test_relabeled_ages_are_used_from_the_table_but_not_from_its_directory(tmp_path, capsys):
    table = write_labels(
        tmp_path / "t.csv", path=write_images(tmp_path, "FG-NET"), age=[27, 39, 66]
    )
    assert scan(table)["age"].tolist() == [27, 39, 66]
    assert scan(tmp_path)["age"].tolist() == AGES
    assert "Give the table itself" in capsys.readouterr().err


def test_naming_an_unrecognized_age_column_is_not_confirmation(tmp_path):
    paths = write_images(tmp_path, "CACD")
    table = write_labels(tmp_path / "t.csv", file=paths, label=[age - 16 for age in AGES])
    with pytest.raises(UserError, match="rename it to age"):
        scan(table, columns={"age": "label"})


def test_cacd_names_reject_rescaled_ages_and_accept_unrelated_ages(tmp_path):
    ages = [20, 31, 45, 52, 60, 18]
    paths = write_images(tmp_path, "CACD", ages)
    for rescaled_ages in ([age // 10 for age in ages], [age / 100 for age in ages]):
        with pytest.raises(UserError, match="most ages differ"):
            scan(write_labels(tmp_path / "t.csv", file=paths, age=rescaled_ages))
    unrelated_ages = [70, 5, 81, 9, 33, 47]
    table = write_labels(tmp_path / "t.csv", file=paths, age=unrelated_ages)
    assert scan(table)["age"].tolist() == unrelated_ages


def test_classifier_output_and_malformed_tables_do_not_change_the_manifest(tmp_path, capsys):
    paths = [*write_images(tmp_path, "UTKFace"), "images/39_1_20170116174525125.jpg"]
    (tmp_path / paths[-1]).touch()
    expected = scan(tmp_path)
    write_labels(tmp_path / "output.csv", file=paths, gender="Woman", confidence=0.9)
    write_labels(tmp_path / "predictions.csv", path=paths, predicted_age=9, llr=0, status="ok")
    (tmp_path / "notes.csv").write_text("path,note\nx.jpg,a,b\n")
    (tmp_path / "damaged.xlsx").write_text("text")
    pd.testing.assert_frame_equal(scan(tmp_path), expected)
    assert "contradicts the gender in 3 of 3 file names" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("file_name", "key"), [("t.csv", "image_name"), ("t.csv", "subject"), ("labels.txt", "path")]
)
def test_table_is_matched_by_any_file_name_column_or_by_subject(tmp_path, file_name, key):
    names = [path.removeprefix("images/") for path in write_images(tmp_path, "FG-NET")]
    keys = {key: range(3) if key == "subject" else names}
    write_labels(tmp_path / file_name, id=range(3), **keys, gender=list("FMF"))
    assert scan(tmp_path)["gender"].tolist() == ["female", "male", "female"]


@pytest.mark.parametrize("format_name", FILENAME_TEMPLATES)
def test_table_without_ages_adds_labels_to_file_names(tmp_path, format_name):
    paths = write_images(tmp_path, format_name)
    write_labels(tmp_path / "t.csv", path=paths[:2], gender=["F", "M"], skin=["a", "b"])
    manifest = scan(tmp_path, groups=["skin"])
    assert manifest["age"].tolist() == AGES
    expected_gender = "female" if format_name in ("FG-NET", "CACD") else "male"
    assert manifest["gender"].tolist()[:2] == [expected_gender, "male"]
    assert manifest["skin"].fillna("").tolist() == ["a", "b", ""]
    assert set(manifest["source"]) == {format_name}


def test_table_keeps_the_subjects_in_file_names(tmp_path):
    paths = write_images(tmp_path, "FG-NET")
    table = write_labels(tmp_path / "t.csv", path=paths, age=[25, 40, 62], sex=list("FMF"))
    for location, last_age in ((table, 62), (tmp_path, 61)):
        manifest = scan(location)
        assert manifest["subject"].tolist() == ["000", "001", "002"]
        assert manifest["age"].tolist() == [25, 40, last_age]
        assert manifest["gender"].tolist() == ["female", "male", "female"]


def test_several_tables_are_combined_unless_they_conflict(tmp_path):
    names = [path.removeprefix("images/") for path in write_images(tmp_path, "FG-NET")]
    write_labels(tmp_path / "a.csv", file=names[:2], gender=["F", "M"])
    write_labels(tmp_path / "b.csv", file=names[1:], gender=["male", "female"])
    assert scan(tmp_path)["gender"].tolist() == ["female", "male", "female"]
    write_labels(tmp_path / "c.csv", file=names[:1], gender=["M"])
    with pytest.raises(UserError, match=r"several values of gender in .*a\.csv, .*c\.csv"):
        scan(tmp_path)


def test_numeric_codes_outputs_and_unrelated_tables_do_not_change_the_manifest(tmp_path):
    paths = write_images(tmp_path, "UTKFace")
    expected = scan(tmp_path)
    write_labels(tmp_path / "codes.csv", path=paths, age=AGES, gender=0, race=2)
    write_labels(tmp_path / "copies.csv", path=paths, age=1, copy_set="a")
    write_labels(tmp_path / "notes.csv", note=["text"])
    write_labels(tmp_path / "other.csv", path=["b.jpg"], age=3)
    expected.assign(ethnicity="renamed").to_csv(tmp_path / "manifest.csv", index=False)
    pd.testing.assert_frame_equal(scan(tmp_path), expected)


def test_images_in_another_directory_raise_user_error(tmp_path):
    table = write_labels(tmp_path / "t.csv", file=["a.jpg", "b.jpg"], age=[3, 4])
    assert set(scan(tmp_path)["status"]) == {"missing_file"}
    (tmp_path / "photos").mkdir()
    (tmp_path / "photos" / "b.jpg").touch()
    for location in (table, tmp_path):
        with pytest.raises(UserError, match=f"there are images in {tmp_path}/photos"):
            scan(location)
    assert scan(table, path_pattern="photos/{file}")["status"].tolist() == ["missing_file", "ok"]
