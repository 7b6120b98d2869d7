"""`agefair audit` in a separate process: its exit status, output and imports."""

import json
import subprocess
import sys

from benchmarks.simulators.predictions import simulate_fair_predictions
from tests.helpers.builders import run_cli


def test_audit_command_prints_json_and_sets_exit_status_by_limit(tmp_path):
    table_path = tmp_path / "predictions.csv"
    simulate_fair_predictions(500).to_csv(table_path)
    passing_process = run_cli("audit", table_path, "--json", "--max-mae", 6)
    failing_process = run_cli("audit", table_path, "--json", "--max-mae", 3)
    assert (passing_process.returncode, failing_process.returncode) == (0, 1)
    expected_keys = {"fairness_score", "fairness_score_chance", "gap", "gap_chance", "gap_p_value"}
    assert expected_keys <= set(json.loads(passing_process.stdout)["attributes"]["gender"])


def test_audit_imports_neither_torch_nor_ray(tmp_path):
    simulate_fair_predictions(100).to_csv(tmp_path / "a.csv")
    script = (
        "import sys, agefair_ray; agefair_ray.audit('a.csv', 'a.html');"
        "print({'torch', 'ray'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert output == "set()\n"
