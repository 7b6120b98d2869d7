"""Outputs never overwrite inputs, and control characters never reach the terminal."""

import os
from pathlib import Path

import pytest

from agefair_ray.cli import main
from benchmarks.simulators.annotations import make_image_rows, write_text_file

CELL_COUNTS = {("skier", "male"): 60, ("skier", "female"): 50}


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("AGEFAIR_HOME", str(tmp_path))
    make_image_rows(CELL_COUNTS).to_csv("labels.csv", index=False)
    write_text_file(tmp_path / "scores.csv", "concept,score\nskier,5\n")
    write_text_file(tmp_path / "round" / "ann.csv", "concept,answer\nskier,2\n")
    write_text_file(tmp_path / "key.txt", "0123456789abcdef" * 2)
    write_text_file(tmp_path / "balancing" / "key.txt", "fedcba9876543210" * 2)


def run_concepts(command):
    with pytest.raises(SystemExit) as exit_info:
        main(["concepts", *command.split()])
    return exit_info.value.code


@pytest.mark.parametrize("create_link", [os.symlink, os.link])
@pytest.mark.parametrize(
    ("command", "link", "target"),
    [
        ("filter --safe scores.csv --imageability scores.csv", "out.removed.csv", "scores.csv"),
        ("apply scores.csv labels.csv", "out.csv", "labels.csv"),
        ("safety round", "out.csv", "round/ann.csv"),
        ("imageability round --concepts scores.csv", "out.workers.csv", "scores.csv"),
        ("demographics labels.csv", "out.workers.csv", "labels.csv"),
        ("analyse labels.csv", "out.html", "labels.csv"),
        ("sheets safety scores.csv --workers 3", "out.csv", "scores.csv"),
        ("balance labels.csv --attribute gender --key key.txt", "out.csv", "key.txt"),
        ("balance labels.csv --attribute gender", "out.csv", "balancing/key.txt"),
    ],
)
def test_output_linked_to_an_input_is_rejected(command, link, target, create_link, capsys):
    expected = Path(target).read_bytes()
    create_link(target, link)
    assert run_concepts(f"{command} --out out{Path(link).suffix}") == 2
    assert Path(target).read_bytes() == expected
    error = capsys.readouterr().err
    assert "part of the input" in error or "read as answers" in error


def test_output_in_a_linked_response_directory_is_rejected(capsys):
    os.symlink("round", "alias")
    assert run_concepts("safety round --out alias/safety.csv") == 2
    assert "read as answers later" in capsys.readouterr().err


@pytest.mark.parametrize(
    "command",
    ["analyse labels.csv --out page.html", "balance labels.csv --attribute sex --out b.csv"],
)
def test_control_characters_are_escaped(command, capsys, recwarn):
    make_image_rows(CELL_COUNTS | {("monk\x1b[2J", "male"): 100, ("skier", "x\x1b"): 10}).to_csv(
        "labels.csv", index=False
    )
    assert run_concepts(command) == 0
    output = "".join([*capsys.readouterr(), *(str(warning.message) for warning in recwarn)])
    assert "monk\\x1b[2J" in output and "\x1b" not in output
