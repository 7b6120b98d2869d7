"""`docs/settings.md` lists exactly the settings of the schema, with their defaults."""

import re
from pathlib import Path

import pytest
import yaml

from agefair_ray.config.presets import PRESETS
from agefair_ray.config.schema import Config, DataSource, Settings
from agefair_ray.sweeps.schema import SearchSettings, SweepSettings, TableSettings

SETTINGS_PAGE = Path(__file__).parents[3] / "docs" / "settings.md"
PRESET_KEYS = {f"training.{name}" for preset in PRESETS.values() for name in preset}


def collect_fields(section, prefix):
    fields = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Settings):
            fields |= collect_fields(type(field.default), f"{prefix}{name}.")
        else:
            fields[prefix + name] = field
    return fields


FIELDS_BY_KEY = (
    collect_fields(Config, "")
    | collect_fields(DataSource, "data.0.")
    | collect_fields(SweepSettings, "sweep.")
    | collect_fields(TableSettings, "sweep.tables.NAME.")
    | collect_fields(SearchSettings, "sweep.search.")
)


@pytest.fixture(scope="module")
def documented_rows():
    """Return the `(key, default)` cells of each table row."""
    return re.findall(r"^\| `([\w.]+)` \| (.*?) \|", SETTINGS_PAGE.read_text(), re.MULTILINE)


def format_schema_default(field):
    if field.is_required():
        return "required"
    if field.default is None:
        return "unset"
    return yaml.safe_load(yaml.safe_dump(field.default))  # Converts tuples to lists.


def parse_documented_default(cell):
    if cell in ("required", "unset"):
        return cell
    return yaml.safe_load(cell.split("`")[1])


def test_docs_list_each_setting_once(documented_rows):
    assert sorted(key for key, _ in documented_rows) == sorted(FIELDS_BY_KEY)


def test_documented_defaults_match_schema(documented_rows):
    actual = {key: parse_documented_default(cell) for key, cell in documented_rows}
    assert actual == {key: format_schema_default(field) for key, field in FIELDS_BY_KEY.items()}


def test_docs_mark_defaults_that_presets_replace(documented_rows):
    assert {key for key, cell in documented_rows if "[preset]" in cell} == PRESET_KEYS
