"""Variants of a table's encoding, dialect and format give the same manifest."""

import unicodedata

import pandas as pd
import pytest

import agefair_ray
from agefair_ray import UserError

CANONICAL_ROWS = [
    ["path", "age", "gender", "ethnicity", "subject"],
    ["img/a.jpg", "30.5", "male", "white", "007"],
    ["img/Zoë müller.JPG", "4", "female", "", "010"],
    ["img/c.png", "", "", "asian", "010"],
]


def format_csv(
    rows=CANONICAL_ROWS, delimiter=",", line_ending="\n", format_cell=lambda value: value
):
    return "".join(delimiter.join(map(format_cell, row)) + line_ending for row in rows)


@pytest.fixture(scope="module")
def dataset_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("dataset")
    (directory / "img").mkdir()
    for row in CANONICAL_ROWS[1:]:
        (directory / row[0]).touch()
    return directory


@pytest.fixture(scope="module")
def canonical_manifest(scan_content):
    return scan_content(format_csv())


@pytest.fixture(scope="module")
def scan_content(dataset_directory):
    def write_and_scan(content, file_name="labels.csv", **options):
        if content is not None:
            (dataset_directory / file_name).write_bytes(
                content.encode() if isinstance(content, str) else content
            )
        return agefair_ray.scan(dataset_directory / file_name, **options)

    return write_and_scan


def test_canonical_csv_is_parsed(scan_content, dataset_directory):
    manifest = scan_content(format_csv())
    assert manifest["path"][0] == str(dataset_directory / "img" / "a.jpg")
    assert manifest["subject"].tolist() == ["007", "010", "010"]
    assert manifest["age"][:2].tolist() == [30.5, 4]
    assert manifest["status"].tolist() == ["ok", "ok", "no_age"]
    assert manifest["ethnicity"].isna().tolist() == [False, True, False]


CSV_VARIANTS = {
    "semicolons and decimal commas": format_csv(delimiter=";").replace("30.5", "30,5"),
    "tabs": format_csv(delimiter="\t"),
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "utf-16": format_csv(delimiter="\t").encode("utf-16"),
    "windows-1252": format_csv().encode("cp1252"),
    "windows line ends": format_csv(line_ending="\r\n"),
    "old mac line ends": format_csv(line_ending="\r"),
    "title rows": "Faces, by age; exported today\n\n" + format_csv(),
    "empty rows": format_csv(line_ending="\n\n,,,,\n"),
    "padded cells": format_csv(format_cell=lambda value: f" {value} "),
    "quoted": format_csv(format_cell=lambda value: f'"{value}"'),
    "spaces around quotes": format_csv(format_cell=lambda value: f' "{value}" '),
    "upper case": format_csv().upper(),
    "backslashes": format_csv().replace("/", "\\"),
    "decomposed letters": unicodedata.normalize("NFD", format_csv()),
    "label synonyms": format_csv()
    .replace("female", "F")
    .replace("male", "M")
    .replace("white", "Caucasian"),
    "column aliases": format_csv(
        [["File Name", "Real Age", "Sex", "Race", "Person-ID"], *CANONICAL_ROWS[1:]]
    ),
    "missing value markers": format_csv(format_cell=lambda value: value or "N/A"),
    "trailing delimiters": format_csv(line_ending=",\n"),
}


@pytest.mark.parametrize("variant_name", CSV_VARIANTS)
def test_csv_variant_gives_canonical_manifest(scan_content, canonical_manifest, variant_name):
    pd.testing.assert_frame_equal(
        scan_content(CSV_VARIANTS[variant_name]), scan_content(format_csv())
    )


@pytest.mark.parametrize("suffix", ["parquet", "jsonl", "xlsx"])
def test_typed_format_gives_canonical_manifest(
    scan_content, canonical_manifest, dataset_directory, suffix
):
    table = (
        pd.DataFrame(CANONICAL_ROWS[1:], columns=CANONICAL_ROWS[0])
        .replace("", None)
        .astype({"age": float})
    )
    file_path = dataset_directory / f"labels.{suffix}"
    if suffix == "xlsx":
        with pd.ExcelWriter(file_path) as writer:
            pd.DataFrame({"notes": ["age in years"]}).to_excel(writer, sheet_name="About")
            table.to_excel(writer, sheet_name="Faces", startrow=2, index=False)
    elif suffix == "jsonl":
        table.to_json(file_path, orient="records", lines=True)
    else:
        table.to_parquet(file_path)
    pd.testing.assert_frame_equal(scan_content(None, file_path.name), canonical_manifest)


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_manifest_round_trip_is_lossless(scan_content, dataset_directory, suffix):
    rows = [
        *CANONICAL_ROWS,
        ["img/a.jpg", "3-9", "=1+1", "", "-5"],
        ["img/a.jpg", "70+", "", "", ""],
    ]
    manifest = scan_content(format_csv(rows), out=dataset_directory / f"manifest.{suffix}")
    pd.testing.assert_frame_equal(scan_content(None, f"manifest.{suffix}"), manifest)
    if suffix == "csv":
        assert ",'=1+1," in (dataset_directory / "manifest.csv").read_text()


def test_two_matching_sheets_raise_user_error(scan_content, dataset_directory):
    with pd.ExcelWriter(dataset_directory / "labels.xlsx") as writer:
        for sheet_name in ("train", "test"):
            pd.DataFrame(CANONICAL_ROWS[1:], columns=CANONICAL_ROWS[0]).to_excel(
                writer, sheet_name=sheet_name
            )
    with pytest.raises(UserError, match="sheets train, test"):
        scan_content(None, "labels.xlsx")


def test_utf8_is_detected_after_long_ascii_prefix(scan_content):
    content = "path,age,ethnicity\n" + "b.jpg,1,x\n" * 30_000 + "b.jpg,1,搐病惶辟\n"
    assert scan_content(content)["ethnicity"].iloc[-1] == "搐病惶辟"


def test_column_mapping_path_pattern_and_vocabulary_are_applied(scan_content):
    manifest = scan_content(
        "Nr,Jahre,Haut,Geschlecht\na,30,Hell,W\nb,40,k.A.,M\n",
        columns={"age": "Jahre", "skin": "Haut", "gender": "Geschlecht"},
        path_pattern="img/{Nr}.jpg",
        groups=["skin"],
        overrides=["vocabulary={gender: {w: female}, skin: {k.A.: null}}"],
    )
    assert manifest["status"].tolist() == ["ok", "missing_file"]
    assert manifest["gender"].tolist() == ["female", "male"]
    assert manifest["skin"].fillna("none").tolist() == ["hell", "none"]


def test_path_pattern_pads_with_zeros(scan_content):
    assert scan_content("id,age\n7,1\n", path_pattern="{id:03}.jpg")["path"][0].endswith("/007.jpg")


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (
            "path,age\na.jpg,50-59\nb.jpg,03-Sep\n",
            r"labels.csv, row 3: age '03-Sep' .* spreadsheet",
        ),
        ("Title\n\npath,age\na.jpg,thirty\n", r"labels.csv, row 4: age 'thirty' is not a number"),
        ("path,age\na.jpg,30,5\nb.jpg,4\n", r"row 2: there are more cells"),
        ("path,age,Age\na.jpg,3,4\n", "two columns named 'age'"),
        ("path,years\na.jpg,3\n", "no column for age.*columns are: path, years"),
        ('path,age\n"a.jpg,3\nb.jpg,4\n', "quotation mark"),
        ("path,age\na.jpg,9-3\n", "runs backwards"),
        ("path,age\n", "lists no images"),
        ("", "is empty"),
    ],
)
def test_invalid_table_raises_user_error_with_cause(scan_content, content, expected_message):
    with pytest.raises(UserError, match=expected_message):
        scan_content(content)
