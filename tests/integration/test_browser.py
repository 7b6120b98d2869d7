"""The audit's HTML report in a real browser."""

import os
import re
import shutil
import subprocess

import pytest

from benchmarks.simulators.predictions import simulate_fair_predictions
from tests.helpers.audits import run_audit

BROWSER_PATH = shutil.which("chromium") or shutil.which("google-chrome")
MARKUP = "<img src=x onerror=\"document.title='ran'\"> $a^$"
PROBE_SCRIPT = """<script>addEventListener("load", () => document.body.dataset.result = [
  [...document.images].filter(image => image.naturalWidth > 100).length, document.images.length,
  document.documentElement.scrollWidth <= innerWidth, document.title,
  document.body.innerText.includes("<img src=x")].join(" "))</script>"""


@pytest.mark.skipif(BROWSER_PATH is None, reason="needs chromium on PATH")
def test_report_renders_plots_offline_and_escapes_labels(tmp_path):
    report_path = tmp_path / "audit.html"
    run_audit(simulate_fair_predictions(2000).replace("white", MARKUP), report_path)
    # The report's Content-Security-Policy blocks scripts, so the probe must precede it.
    report_path.write_text(report_path.read_text().replace("<head>", "<head>" + PROBE_SCRIPT))
    offline_flags = ["no-first-run", "disable-background-networking", "disable-component-update"]
    flags = ["headless", "dump-dom", "disable-gpu", "disable-quic", "disable-sync", *offline_flags]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND", f"user-data-dir={tmp_path}/profile"]
    if os.geteuid() == 0:
        flags.append("no-sandbox")
    command = [BROWSER_PATH, *(f"--{flag}" for flag in flags), report_path.as_uri()]
    rendered_html = subprocess.run(
        command, capture_output=True, text=True, timeout=120, check=True
    ).stdout
    assert re.findall('data-result="(.*?)"', rendered_html) == ["6 6 true Age model audit true"]
