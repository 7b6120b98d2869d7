"""The `concepts` commands in sequence, and the modules that they import."""

import subprocess
import sys

import pandas as pd
import pytest

from agefair_ray.cli import main
from benchmarks.simulators.annotations import make_image_rows, make_labeled_images, write_text_file

SKEWED_COUNTS = {("skier", "male"): 200, ("skier", "female"): 50, ("skier", "unsure"): 7}


def test_cli_workflow_from_apply_to_balance(tmp_path, capsys, monkeypatch):
    def run_concepts(command):
        with pytest.raises(SystemExit) as exit_info:
            main(["concepts", *command.split()])
        return exit_info.value.code

    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path / "home"))
    monkeypatch.chdir(tmp_path)
    table = make_image_rows(SKEWED_COUNTS | {("monk", "male"): 3})
    table.to_csv("images.csv")
    write_text_file(tmp_path / "kept.txt", "skier\nmonk\n")
    assert run_concepts("apply kept.txt images.csv --out list.csv") == 0
    assert (
        run_concepts("sheets demographics list.csv --workers 2 --attribute gender --out sheets")
        == 0
    )
    for file in (tmp_path / "sheets").glob("*.csv"):
        pd.read_csv(file).drop(columns="gender").merge(table[["path", "gender"]]).to_csv(file)
    assert run_concepts("demographics sheets --images list.csv --out labels.csv") == 0
    assert run_concepts("analyse labels.csv") == 0
    assert run_concepts("balance labels.csv --attribute gender --out public.csv") == 0
    stdout = capsys.readouterr().out
    assert "90 images of 1 concepts" in stdout and "monk: 0 female" in stdout
    assert "1 concepts can be balanced" in stdout
    assert run_concepts("balance labels.csv --attribute gender --set force=1 --out other.csv") == 2
    assert (
        run_concepts("balance labels.csv --attribute gender --attribute age --out other.csv") == 2
    )
    assert "one attribute at a time" in capsys.readouterr().err


def test_concepts_imports_neither_ray_nor_torch(tmp_path):
    make_labeled_images(200, 1).to_csv(tmp_path / "labels.csv")
    script = """
import importlib, pkgutil, sys
import agefair_ray.cli.commands
assert not {"numpy", "pandas", "pydantic"} & set(sys.modules), "--help would be slow"
from agefair_ray import concepts
for module in pkgutil.walk_packages(concepts.__path__, "agefair_ray.concepts."):
    importlib.import_module(module.name)
import agefair_ray.data.curation.strategies, agefair_ray.data.annotations
assert all(callable(getattr(concepts, name)) for name in concepts.__all__)
concepts.analyse("labels.csv", "page.html")
assert not {"ray", "torch", "scipy.stats"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, check=True)
