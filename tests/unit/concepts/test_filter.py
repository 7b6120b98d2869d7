"""Filtering concepts, and applying the result to images."""

import pandas as pd
import pytest

from agefair_ray import UserError, concepts
from agefair_ray.cli import main
from benchmarks.simulators.annotations import write_text_file

SCORES_CSV = "concept,score\nskier,4.5\ncashier,4\ncotter,1.7\nflagged,5\n"


def get_removal_reasons(result):
    return dict(zip(result.removed.iloc[:, 0], result.removed["reason"], strict=True))


def test_filter_reproduces_published_counts(test_data_directory, tmp_path, capsys):
    list_directory, output_path = (
        test_data_directory / "data/imagenet_person",
        tmp_path / "kept.csv",
    )
    assert_command_succeeds(
        f"concepts filter --safe {list_directory}/safe_synsets.txt "
        f"--unsafe {list_directory}/unsafe_synsets.txt "
        f"--imageability {list_directory}/imageability_scores.csv --out {output_path}"
    )
    assert capsys.readouterr().out.startswith(
        "2,832 concepts: 1,593 unsafe, 1,239 safe. Of the safe: 1,081 not imageable, 158 kept."
    )
    assert len(pd.read_csv(output_path)) == 158
    reason_counts = pd.read_csv(tmp_path / "kept.removed.csv")["reason"].value_counts()
    assert reason_counts.to_dict() == {"unsafe": 1593, "not_imageable": 1081}


def assert_command_succeeds(command):
    with pytest.raises(SystemExit) as exit_info:
        main(command.split())
    assert exit_info.value.code == 0


def test_filter_records_reason_for_each_removal(tmp_path):
    safety_list = (
        "concept,label\nSkier,2\ncashier,safe\ncotter,2\nunrated,2\nslur,0\nboth,2\nboth,1\n"
    )
    safety_list += "blank,\nlisted,2\n"
    result = concepts.filter(
        write_text_file(tmp_path / "safe.csv", safety_list),
        write_text_file(tmp_path / "scores.csv", SCORES_CSV),
        unsafe=write_text_file(tmp_path / "unsafe.txt", "listed\n"),
    )
    assert result.kept["concept"].tolist() == ["Skier", "cashier"]
    assert get_removal_reasons(result) == {
        "cotter": "not_imageable",
        "unrated": "no_imageability_score",
        "slur": "offensive",
        "both": "sensitive",
        "listed": "unsafe",
        "blank": "not_listed_as_safe",
        "flagged": "not_listed_as_safe",
    }


@pytest.mark.parametrize(
    ("safety_list", "scores"),
    [
        ("n00000001\nn00000002\n", "# wnid, score\nn00000001   4.5\n\nn00000002\t3,5 # low\n"),
        ("\ufeffn00000001 skier, racer\r\nn00000002 cotter\r\n", "wnid score\nn00000001 4.5\n"),
        ("wnid\nn00000001\n", "Scores\n\nWNID;Imageability score\nN00000001;4,5\n"),
        ("n00000001 2\nn00000002 0\n", "n00000001,4\nn00000002,5\n"),
    ],
)
def test_filter_reads_common_list_formats(tmp_path, safety_list, scores):
    result = concepts.filter(
        write_text_file(tmp_path / "a.txt", safety_list),
        write_text_file(tmp_path / "b.txt", scores),
    )
    assert result.kept["concept"].tolist() == ["n00000001"]


@pytest.mark.parametrize(
    ("safety_list", "scores", "message"),
    [
        ("skier\n", "concept,score\nskier,45\n", "row 2: imageability 45 is not between"),
        ("skier\n", "concept,score\nskier,4\nskier,3\n", "rows 2 and 3: skier is listed twice"),
        ("skier\n", "skier 4\ncotter low\n", "row 2: cannot read"),
        ("n00000001\n", SCORES_CSV, "use the same names"),
        ("concept,label\nskier,3\n", SCORES_CSV, "not a safety label"),
        ("concept,offensive\nskier,0\nflagged,1\n", SCORES_CSV, "seems to mark"),
        ("", SCORES_CSV, "is empty"),
    ],
)
def test_invalid_list_raises_user_error(tmp_path, safety_list, scores, message):
    with pytest.raises(UserError, match=message):
        concepts.filter(
            write_text_file(tmp_path / "a.txt", safety_list),
            write_text_file(tmp_path / "b.txt", scores),
        )


def test_filter_accepts_only_its_own_thresholds(tmp_path):
    files = (
        write_text_file(tmp_path / "a.txt", "skier\ncashier\n"),
        write_text_file(tmp_path / "b.csv", SCORES_CSV),
    )
    assert concepts.filter(*files, min_imageability=4.2).kept["concept"].tolist() == ["skier"]
    with pytest.raises(UserError, match="no setting min_iou"):
        concepts.filter(*files, min_iou=1)


def run_filter_command(tmp_path, *overrides):
    scores = str(write_text_file(tmp_path / "scores.csv", SCORES_CSV))
    arguments = ["--safe", scores, "--imageability", scores, "--out", str(tmp_path / "kept.csv")]
    for override in overrides:
        arguments += ["--set", override]
    with pytest.raises(SystemExit) as exit_info:
        main(["concepts", "filter", *arguments])
    return exit_info.value.code


def test_last_set_option_overrides_threshold(tmp_path):
    assert run_filter_command(tmp_path, "min_imageability=1", "min_imageability=4.2") == 0
    assert pd.read_csv(tmp_path / "kept.csv")["concept"].tolist() == ["flagged", "skier"]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("min_imageability", "Write NAME=VALUE"),
        ("min_imageability=", "Write NAME=VALUE"),
        ("min_imageability=[4", "Write NAME=VALUE"),
        ("unsafe=list.txt", "Write NAME=VALUE"),
        ("min_imageability=true", "valid number"),
        ("min_iou=1", "no setting min_iou"),
    ],
)
def test_invalid_set_option_exits_with_status_2(tmp_path, capsys, override, message):
    assert run_filter_command(tmp_path, override) == 2
    assert message in capsys.readouterr().err


def test_filter_rejects_output_that_overwrites_input(tmp_path):
    safety_list = write_text_file(tmp_path / "safe.txt", "skier\n")
    scores = write_text_file(tmp_path / "kept.removed.csv", SCORES_CSV)
    (tmp_path / "link.csv").symlink_to(scores)
    for name in ["kept.removed.csv", "kept.csv", "link.csv"]:
        with pytest.raises(UserError, match="part of the input"):
            concepts.filter(safety_list, scores, tmp_path / name)
    assert scores.read_text() == SCORES_CSV


@pytest.mark.parametrize(
    "image_list",
    [
        "n00000001/a.JPEG 0\nn00000002/b.JPEG 1\n",
        "n00000001_7\thttp://127.0.0.1/a.jpg\nn00000002_7\thttp://127.0.0.1/b.jpg\n",
        "file,class\na.jpg,n00000001\nb.jpg,n00000002\n",
        "file,label\nn00000001_1.jpg,0\nn00000002_1.jpg,1\n",
        "train\\n00000001\\my photo.jpg\ntrain\\n00000002\\b.jpg\n",
    ],
)
def test_apply_reads_common_image_list_formats(tmp_path, image_list):
    result = concepts.apply(
        write_text_file(tmp_path / "kept.txt", "n00000001\n"),
        write_text_file(tmp_path / "images.txt", image_list),
    )
    assert result.kept["concept"].tolist() == ["n00000001"]
    assert result.removed["reason"].tolist() == ["concept_not_kept"]


def test_apply_to_directory_deletes_no_file(tmp_path):
    relative_paths = ["rock_star/2020/a.jpg", "cotter/b.jpg", "top_level.jpg"]
    files = [
        write_text_file(tmp_path / "images" / relative_path, "") for relative_path in relative_paths
    ]
    kept_concepts = pd.DataFrame({"concept": ["Rock star"]})
    result = concepts.apply(kept_concepts, tmp_path / "images", tmp_path / "list.csv")
    assert pd.read_csv(tmp_path / "list.csv")["path"].tolist() == relative_paths[:1]
    assert get_removal_reasons(result) == {
        "cotter/b.jpg": "concept_not_kept",
        "top_level.jpg": "no_concept",
    }
    assert all(file.exists() for file in files)
    with pytest.raises(UserError, match="not kept"):
        concepts.apply(kept_concepts.assign(reason="unsafe"), tmp_path / "images")
