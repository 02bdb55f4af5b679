"""A new kind of action is one module in `policy/heads/`. Each test adds one to a copy of the
package, and runs further tests on that.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import treepolicy

pytestmark = pytest.mark.slow

NEW_KIND = Path(__file__).parent / "new_kind"
KINDS = "Head = DiscreteActions | ContinuousActions"


@pytest.fixture
def heads(tmp_path):
    package = shutil.copytree(Path(treepolicy.__file__).parent, tmp_path / "src/treepolicy")
    return package / "policy/heads"


def passes(tests, heads):
    done = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", NEW_KIND / tests],
        env=os.environ | {"PYTHONPATH": str(heads.parents[2])},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_new_head_is_a_module_and_its_name_in_the_list_of_kinds(heads):
    shutil.copy(NEW_KIND / "angle.py", heads)
    listing = heads / "multi.py"
    listed = f"from treepolicy.policy.heads.angle import AngleActions\n{KINDS} | AngleActions"
    listing.write_text(listing.read_text().replace(KINDS, listed))
    passes("use_the_head.py", heads)


def test_a_new_output_rule_is_an_entry_in_one_module(heads):
    module = heads / "output_rules.py"
    named = module.read_text().replace('"tanh"]', '"tanh", "wrap", "deadband", "softsign"]')
    module.write_text(named + (NEW_KIND / "curves.txt").read_text())
    passes("use_the_rules.py", heads)
