"""The driver's workflow modules do not import torch, which takes seconds."""

import subprocess
import sys

WORKFLOW_MODULES = ["batch_prediction", "augmentation_job", "training_run", "sweep_trial"]


def test_workflows_do_not_import_torch():
    modules = ", ".join(f"agefair_ray.workflows.{module}" for module in WORKFLOW_MODULES)
    script = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0
