"""A new kind of action is one module in `policy/heads/`, and its name in the list of kinds."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import treepolicy

NEW_KIND = Path(__file__).parent / "new_kind"
KINDS = "Head = DiscreteActions | ContinuousActions"


def test_a_new_kind_of_head_acts_is_printed_parsed_saved_and_evaluated(tmp_path):
    package = shutil.copytree(Path(treepolicy.__file__).parent, tmp_path / "src/treepolicy")
    shutil.copy(NEW_KIND / "angle.py", package / "policy/heads")
    listing = package / "policy/heads/multi.py"
    listed = f"from treepolicy.policy.heads.angle import AngleActions\n{KINDS} | AngleActions"
    listing.write_text(listing.read_text().replace(KINDS, listed))

    done = subprocess.run(
        [sys.executable, NEW_KIND / "usage.py"],
        env=os.environ | {"PYTHONPATH": str(package.parent)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
