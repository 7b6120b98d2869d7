"""Oversized and deeply nested input is read in proportion to its size, or rejected by a limit."""

import json
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from agefair_ray import UserError, scan
from agefair_ray.config.loader import load_config, read_settings
from agefair_ray.storage.tables import read_table


def write_workbook(file_path, extra_cells=()):
    workbook = openpyxl.Workbook()
    workbook.active.append(["path", "age"])
    workbook.active.append(["a.jpg", 7])
    for address in extra_cells:
        workbook.active[address] = "note"
    workbook.save(file_path)
    return file_path


def test_workbook_ignores_cell_far_from_the_table(tmp_path):
    assert scan(write_workbook(tmp_path / "t.xlsx", ["ZZ500"]))["age"].tolist() == [7]


def test_workbook_cell_adjacent_to_the_table_raises_user_error(tmp_path):
    with pytest.raises(UserError, match="row 2: there are more cells"):
        scan(write_workbook(tmp_path / "t.xlsx", ["C2"]))


def test_workbook_compression_ratio_is_limited(tmp_path):
    file_path = write_workbook(tmp_path / "t.xlsx")
    with zipfile.ZipFile(file_path, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 2_000_000)
    with pytest.raises(UserError, match="limit of 100 times its file size"):
        scan(file_path)


def test_csv_stops_at_the_first_overlong_row(tmp_path):
    file_path = tmp_path / "t.csv"
    file_path.write_text(
        "path,age\n"
        + "a.jpg,7\n" * 100
        + "b.jpg,8"
        + ",x" * 1000
        + "\na.jpg,7" * 600
        + '\n"unmatched'
    )
    with pytest.raises(UserError, match="row 102: there are more cells"):
        scan(file_path)


def test_csv_cell_length_is_limited(tmp_path):
    (tmp_path / "t.csv").write_text("path,age\n" + "a.jpg,7\n" * 100 + "a" * 140_000 + ",7\n")
    with pytest.raises(UserError, match="limit of 131,072 characters"):
        scan(tmp_path / "t.csv")


def test_path_with_many_components_is_a_missing_file(tmp_path):
    (tmp_path / "t.csv").write_text("path,age\n" + "a/" * 1500 + "a.jpg,7\n")
    assert scan(tmp_path / "t.csv")["status"].tolist() == ["missing_file"]


@pytest.mark.parametrize("depth", [101, 200_000])
def test_json_lines_depth_is_limited(tmp_path, depth):
    nested_lists = "[" * depth + "]" * depth
    (tmp_path / "t.jsonl").write_text(f'{{"path": "a.jpg", "age": 7, "notes": {nested_lists}}}\n')
    with pytest.raises(UserError, match="limit of 100 levels of JSON nesting"):
        scan(tmp_path / "t.jsonl")


def test_json_lines_records_may_have_different_keys(tmp_path):
    records = [{"path": "a.jpg", "age": index, f"key{index}": 1} for index in range(50)]
    records[1]["subject"] = 2**60 + 1
    (tmp_path / "t.jsonl").write_text("\n".join(map(json.dumps, records)))
    manifest = scan(tmp_path / "t.jsonl")
    assert manifest["age"].tolist() == list(range(50))
    assert manifest["subject"].dropna().to_dict() == {1: str(2**60 + 1)}


def test_unrequested_parquet_column_is_not_read(tmp_path):
    file_path = tmp_path / "t.parquet"
    pq.write_table(pa.table({"path": ["a.jpg"], "age": [7], "pixels": [b"0" * 100]}), file_path)
    chunk = pq.read_metadata(file_path).row_group(0).column(2)
    with file_path.open("r+b") as stream:  # corrupt the column, so that reading it fails
        stream.seek(chunk.dictionary_page_offset)
        stream.write(b"\xff" * chunk.total_compressed_size)
    assert scan(file_path)["age"].tolist() == [7]


@pytest.mark.parametrize(
    ("path", "row_count", "limit"),
    [("a" * 4000, 40_000, "decoded bytes"), ("a.jpg", 2_000_000, "rows")],
    ids=["bytes", "rows"],
)
def test_decoded_parquet_size_is_limited_by_file_size(tmp_path, path, row_count, limit):
    indices = pa.repeat(0, row_count)
    table = pa.table({"path": pa.DictionaryArray.from_arrays(indices, [path]), "age": indices})
    pq.write_table(table, tmp_path / "t.parquet", store_schema=False, write_statistics=False)
    with pytest.raises(UserError, match=f"{limit} for a file of"):
        scan(tmp_path / "t.parquet")


WRITERS_BY_FILE_NAME = {
    "t.csv": lambda table, file_path: table.to_csv(file_path, index=False),
    "t.xlsx": lambda table, file_path: table.to_excel(file_path, index=False),
    "t.jsonl": lambda table, file_path: table.to_json(file_path, orient="records", lines=True),
    "t.parquet": lambda table, file_path: table.to_parquet(file_path),
    "nested.parquet": lambda table, file_path: table.map(lambda value: [value]).to_parquet(
        file_path
    ),
    "delta.parquet": lambda table, file_path: table.to_parquet(
        file_path, use_dictionary=False, column_encoding="DELTA_BYTE_ARRAY"
    ),
}


@pytest.mark.parametrize("file_name", WRITERS_BY_FILE_NAME)
def test_long_cell_raises_user_error_only_in_essential_column(tmp_path, file_name):
    file_path = str(tmp_path / file_name)
    WRITERS_BY_FILE_NAME[file_name](
        pd.DataFrame({"age": ["7", "8"], "notes": ["a", "x" * 4097]}), file_path
    )
    assert list(read_table(file_path, {"age": ["age"]}, {"notes": ["notes"]})) == ["age"]
    with pytest.raises(UserError, match="4,096 characters in a cell of the gender column"):
        read_table(file_path, {"age": ["age"]}, {"gender": ["notes"]})


def make_alias_chain(length, width):
    levels = (
        f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * width)}]"
        for level in range(length)
    )
    return "{a0: &a0 x, " + ", ".join(levels) + "}"


YAML_VALUES = {
    "nested lists": ("[" * 500 + "]" * 500, "32 levels of nesting"),
    "nested aliases": (make_alias_chain(40, 1), "32 levels of nesting"),
    "repeated aliases": (make_alias_chain(9, 9), "10,000 YAML nodes"),
    "repeated text": (f"[&a {'x' * 20_000}{', *a' * 60}]", "1,048,576 characters"),
}


@pytest.mark.parametrize("case_name", YAML_VALUES)
def test_yaml_limits_apply_to_files_and_overrides(tmp_path, case_name):
    value, limit = YAML_VALUES[case_name]
    (tmp_path / "config.yaml").write_text(f"vocabulary: {value}")
    with pytest.raises(UserError, match=f"limit of {limit}"):
        load_config(tmp_path / "config.yaml")
    with pytest.raises(UserError, match=f"limit of {limit}"):
        load_config(None, [f"vocabulary={value}"])


def test_dotted_key_depth_is_limited(tmp_path):
    key = "a." * 400 + "a"
    (tmp_path / "config.yaml").write_text(f"{key}: 1")
    for file_path, overrides in [(tmp_path / "config.yaml", []), (None, [f"{key}=1"])]:
        with pytest.raises(UserError, match="limit of 32 levels"):
            load_config(file_path, overrides)


def test_yaml_aliases_within_limits_are_expanded(tmp_path):
    file_path = tmp_path / "config.yaml"
    file_path.write_text("groups: &names [gender]\ncuration: {groups: *names}\n")
    assert read_settings(file_path)["curation"] == {"groups": ["gender"]}


def test_config_file_size_is_limited(tmp_path):
    file_path = tmp_path / "config.yaml"
    file_path.write_text("seed: 1\n#" + "x" * 2**20)
    with pytest.raises(UserError, match="limit of 1,048,576 bytes"):
        read_settings(file_path)
