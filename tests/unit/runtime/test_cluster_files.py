"""Checks of `cluster.yaml`, `rayjob.yaml` and `submit` arguments that need no cluster."""

from pathlib import Path

import jsonschema
import pytest
import yaml
from ray._private.label_utils import parse_node_labels_string, validate_node_label_syntax
from ray.autoscaler._private.util import prepare_config, validate_config

from agefair_ray import UserError, submit
from agefair_ray.runtime.cluster import parse_autoscaling_labels

REPOSITORY_ROOT = Path(__file__).parents[3]


@pytest.fixture
def cluster_config():
    return yaml.safe_load((REPOSITORY_ROOT / "cluster.yaml").read_text())


def test_ray_accepts_cluster_yaml(cluster_config):
    validate_config(prepare_config(cluster_config))


@pytest.mark.parametrize("invalid_entry", [{"idle_timeout_minutes": "five"}, {"unknown_key": 1}])
def test_ray_rejects_invalid_cluster_yaml(cluster_config, invalid_entry):
    with pytest.raises(jsonschema.ValidationError):
        validate_config(prepare_config(cluster_config | invalid_entry))


def test_malformed_autoscaling_label_raises_user_error():
    with pytest.raises(UserError, match="agefair/workers"):
        parse_autoscaling_labels({"agefair/workers": "16cpu"})


def test_cluster_yaml_exposes_no_public_endpoint(cluster_config):
    assert cluster_config["provider"]["use_internal_ips"]
    assert cluster_config["auth_mode"] == "token"
    assert "--dashboard-host=127.0.0.1" in cluster_config["head_start_ray_commands"][-1]
    for node_type in cluster_config["available_node_types"].values():
        assert node_type["node_config"]["SecurityGroupIds"]  # otherwise Ray creates a public group


def test_head_node_labels_match_worker_node_types(cluster_config):
    labels = parse_node_labels_string(
        cluster_config["head_start_ray_commands"][-1].split("--labels=")[1]
    )
    validate_node_label_syntax(labels)
    assert parse_autoscaling_labels(labels) == [
        (node_type["resources"]["CPU"], node_type["resources"].get("GPU", 0))
        for node_type in cluster_config["available_node_types"].values()
        for _ in range(node_type.get("max_workers", 0))
    ]


def test_rayjob_labels_match_workers_and_entrypoint_exists():
    job = yaml.safe_load((REPOSITORY_ROOT / "jobs" / "rayjob.yaml").read_text())["spec"]
    cluster = job["rayClusterSpec"]
    assert parse_autoscaling_labels(cluster["headGroupSpec"]["labels"]) == [
        (limits["cpu"], limits.get("nvidia.com/gpu", 0))
        for group in cluster["workerGroupSpecs"]
        for limits in [group["template"]["spec"]["containers"][0]["resources"]["limits"]]
        for _ in range(group["maxReplicas"])
    ]
    assert (REPOSITORY_ROOT / job["entrypoint"].split()[1].partition("agefair/")[2]).is_file()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["audit", "x.csv"], "Submit one of"),
        (["run", "--data", "s3://key:secret@faces/data"], "credentials"),
        (["run", "--data", "./labels.csv"], "is not sent to the cluster"),
        (["run", "secret.yaml"], "credentials"),
    ],
)
def test_submit_rejects_invalid_job_before_connecting(arguments, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("agefair_ray.runtime.jobs.JobSubmissionClient", None)
    Path("labels.csv").touch()
    Path("secret.yaml").write_text("data: s3://key:secret@faces/data")
    with pytest.raises(UserError, match=message) as error_info:
        submit(arguments)
    assert "secret@" not in str(error_info.value)
