"""Missing values, identifiers, group labels and class labels in tables."""

import json

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from agefair_ray import UserError, scan
from agefair_ray.config.schema import DataSource
from agefair_ray.data.labels.groups import map_label_synonyms, match_group_labels
from agefair_ray.data.manifest import check_groups_labeled
from agefair_ray.data.scanning import scan_sources
from agefair_ray.storage.tables import read_table


def convert_to_list(column):
    return [None if pd.isna(value) else value for value in column]


def scan_column(directory, column_name, values, **options):
    """Return the manifest of a table whose column `name` holds `values`."""
    paths = [f"{index}.jpg" for index in range(len(values))]
    pd.DataFrame({"path": paths, "age": 30, column_name: values}).to_csv(
        directory / "t.csv", index=False
    )
    return scan(directory / "t.csv", **options)


def write_class_labels(file_path, columns, class_names):
    features = {
        column_name: {"_type": "ClassLabel", "names": class_names[column_name]}
        for column_name in class_names
    }
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    pq.write_table(pa.table(columns, metadata=metadata), file_path)
    return file_path


def test_text_columns_preserve_markers():
    table = pd.DataFrame({"answer": ["unknown", " NA ", ""], "gender": ["unknown", "NA", "f"]})
    rows = read_table(
        table, {column_name: [column_name] for column_name in table}, text_columns=["answer"]
    )
    assert convert_to_list(rows["answer"]) == ["unknown", "NA", None]
    assert convert_to_list(rows["gender"]) == [None, None, "f"]


@pytest.mark.parametrize("column_name", ["path", "source", "worker", "concept", "item"])
def test_identifiers_that_resemble_markers_are_preserved(column_name):
    table = pd.DataFrame({column_name: ["Na", "Nan", "nan", "NA", "NaN"], "index": range(5)})
    rows = read_table(table, {column: [column] for column in table})
    assert convert_to_list(rows[column_name]) == ["Na", "Nan", "nan", None, None]


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_manifest_round_trip_preserves_subjects_and_nulls(tmp_path, suffix):
    markers = ["NA", "NaN", "nan", "N/A", "<NA>", "None", "null", "NULL", "Unknown", "?", "-", ""]
    output_file = tmp_path / f"manifest.{suffix}"
    options = {"out": output_file, "overrides": ["data.0.name=NA"]}
    manifest = scan_column(tmp_path, "subject", ["Na", "Nan", *markers], **options)
    assert convert_to_list(manifest["subject"]) == ["na", "nan"] + [None] * len(markers)
    pd.testing.assert_frame_equal(scan(output_file), manifest)


def test_manifest_rewritten_by_r_has_null_subjects(tmp_path):
    manifest = scan_column(tmp_path, "subject", ["Na", "", ""])
    manifest.to_csv(tmp_path / "from_r.csv", index=False, na_rep="NA")
    assert convert_to_list(scan(tmp_path / "from_r.csv")["subject"]) == ["na", None, None]


@pytest.mark.parametrize(
    ("column_name", "raw_labels", "expected"),
    [
        ("gender", ["F", "-1", "None", "U", "x"], ["female", None, None, None, "x"]),
        ("gender", ["0", "1", "-1"], ["0", "1", None]),
        ("gender", ["-1", "1", "u", "-99"], ["-1", "1", None, None]),
        ("ethnic_group", ["a", "none", "-1.0"], ["a", None, None]),
        ("glasses", ["none", "u", "-1"], ["none", "u", None]),
        ("gender", ["F", "undetermined", "not_given", "--", "99"], ["female", *[None] * 4]),
        ("race", ["a", "b", "Not available", "unclear", "9", "0"], ["a", "b", *[None] * 4]),
        ("gender", ["0", "1", "other"], ["0", "1", "other"]),
        ("skin_tone", ["1", "2", "3", "-1", "u"], ["1", "2", "3", None, None]),
        ("skin_tone", ["-30", "10", "28"], ["-30", "10", "28"]),
        ("ethnicity", ["Asian-American", "Asian American"], ["asian american"] * 2),
        ("ethnicity", ["Black or African American", "Black"], ["black"] * 2),
        ("hair", ["dark-brown", "Dark brown", "1-2", "12"], [*["dark brown"] * 2, "1-2", "12"]),
        ("pose", ["-1", "0", "1"], ["-1", "0", "1"]),
        ("ethnicity", ["African-American", "Afro-American"], ["black", "black"]),
        ("ethnicity", ["South-East Asian", "Afro-Cuban"], ["southeast asian", "afro-cuban"]),
        ("gender", ["Non-binary", "non_binary"], ["non-binary", "non-binary"]),
        ("decade", ["20-29", "African-American"], ["20-29", "african-american"]),
    ],
)
def test_group_labels_are_normalized(tmp_path, column_name, raw_labels, expected):
    assert (
        convert_to_list(
            scan_column(tmp_path, column_name, raw_labels, groups=[column_name])[column_name]
        )
        == expected
    )


@pytest.mark.parametrize(
    ("vocabulary", "expected"),
    [
        ("{African-American: a, u: b}", ["a", "b"]),
        ("{african american: a, u: u}", ["a", "u"]),
        ("{black: a}", ["a", None]),
    ],
)
def test_vocabulary_takes_precedence_over_corrections(tmp_path, vocabulary, expected):
    overrides = [f"vocabulary.ethnicity={vocabulary}"]
    manifest = scan_column(tmp_path, "race", ["African-American", "U"], overrides=overrides)
    assert convert_to_list(manifest["ethnicity"]) == expected


def test_hyphen_variants_are_merged_across_sources(tmp_path):
    for source_name, label in {"a": "Native-Hawaiian", "b": "Native Hawaiian"}.items():
        (tmp_path / f"{source_name}.csv").write_text(
            f"path,age,race\n{source_name}.jpg,30,{label}\n"
        )
    sources = [DataSource(path=str(file_path)) for file_path in tmp_path.glob("*.csv")]
    labels = scan_sources(sources, [], {})["ethnicity"]
    assert labels.tolist() == ["native hawaiian"] * 2
    assert match_group_labels(labels, ["Native-Hawaiian"]).all()


def test_selected_labels_match_either_spelling_and_never_null():
    labels = pd.Series(["black", "african-american", None, "white"], name="ethnicity", dtype="str")
    actual = match_group_labels(labels, ["African-American", "u"])
    assert actual.tolist() == [True, True, False, False]


def test_spellings_in_release_records_are_unchanged():
    labels = pd.Series(["African-American", "None", "-1"])
    for column in ("ethnicity", "concept"):
        assert map_label_synonyms(column, labels).tolist() == [
            "african-american",
            "none",
            "-1",
        ]


def test_requested_group_without_labels_raises_user_error(tmp_path):
    manifest = scan_column(tmp_path, "skin", ["light"], groups=["skin"]).assign(hair=None)
    check_groups_labeled(manifest, ["skin"], "t.csv")
    with pytest.raises(UserError, match="no labels in a column 'hair'"):
        check_groups_labeled(manifest, ["skin", "hair"], "t.csv")


def test_class_labels_are_decoded_in_every_column(tmp_path):
    columns = {"file": ["a.jpg", "b.jpg"], "Age": [1, 0], "sex": [0, -1], "race": [None, 1]}
    class_names = {"Age": ["3-9", "20-29"], "sex": ["Female", "Male"], "race": ["White", "Indian"]}
    manifest = scan(write_class_labels(tmp_path / "t.parquet", columns, class_names))
    assert manifest["age"].isna().all()
    assert manifest["age_band_low"].tolist() == [20, 3]
    assert convert_to_list(manifest["gender"]) == ["female", None]
    assert convert_to_list(manifest["ethnicity"]) == [None, "indian"]


def test_class_index_without_a_name_raises_user_error(tmp_path):
    file_path = write_class_labels(
        tmp_path / "t.parquet", {"file": ["a"], "age": [2]}, {"age": ["7"]}
    )
    with pytest.raises(UserError, match="'age' has the class index 2"):
        scan(file_path)


@pytest.mark.parametrize("image", [b"\xff/" * 2000, {"bytes": b"\xff/" * 2000, "path": "a.jpg"}])
def test_embedded_images_raise_user_error_only_if_paths_are_required(tmp_path, image):
    file_path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"image": [image], "age": [30]}), file_path)
    with pytest.raises(UserError, match="Embedded images"):
        scan(tmp_path)
    assert list(read_table(str(file_path), {"age": ["age"]}, {"path": ["image"]})) == ["age"]
