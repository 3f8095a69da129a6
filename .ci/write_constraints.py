"""Rewrite constraints.txt with the versions that pip resolves today, installing nothing."""

import json
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
HEADER = "# The versions that the tests run with. `make constraints` writes this file.\n"


def resolved_versions() -> dict[str, str]:
    options = ["--dry-run", "--ignore-installed", "--quiet", "--disable-pip-version-check"]
    command = [sys.executable, "-m", "pip", "install", *options, "--report", "-", ".[dev]"]
    result = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE)
    if result.returncode:
        sys.exit("pip could not resolve the dependencies, so constraints.txt is unchanged.")
    packages = [entry["metadata"] for entry in json.loads(result.stdout)["install"]]
    return {re.sub(r"[-_.]+", "-", p["name"]).lower(): p["version"] for p in packages}


if __name__ == "__main__":
    versions = resolved_versions()
    del versions["auditline"]
    lines = [f"{name}=={version}\n" for name, version in sorted(versions.items())]
    (ROOT / "constraints.txt").write_text(HEADER + "".join(lines))
