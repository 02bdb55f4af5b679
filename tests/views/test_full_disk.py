"""Drawing with a limit on the size of files, in a new process that has no font cache yet."""

import os
import subprocess
import sys

import pytest

from tests.policies import cartpole_policy

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(sys.platform == "win32", reason="there is no limit on file size to set"),
]

SCRIPT = """
import resource, sys
import treepolicy as tp
from treepolicy.errors import OutputError

policy = tp.load("policy.json")
resource.setrlimit(resource.RLIMIT_FSIZE, ({limit}, {limit}))
try:
    {statement}
except OutputError as error:
    print(error)
"""


def printed(statement, limit, cache):
    folders = {name: str(cache) for name in ("MPLCONFIGDIR", "XDG_CACHE_HOME")}
    cartpole_policy().save("policy.json")
    command = [sys.executable, "-B", "-c", SCRIPT.format(limit=limit, statement=statement)]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | folders)
    assert done.returncode == 0, done.stderr
    return done.stdout


# No temporary folder can be found; the fonts' settings do not fit; the DOT source does not.
@pytest.mark.parametrize("limit", [0, 100, 1024])
def test_a_picture_without_room_for_its_temporary_files(limit, tmp_path):
    message = printed("tp.export(policy, 'policy.png')", limit, tmp_path / "cache")
    assert message.startswith("Cannot write the temporary files that drawing needs: ")
    assert not (tmp_path / "policy.png").exists()


def test_a_plot_without_any_folder_for_its_cache(tmp_path):
    statement = "import treepolicy.views.style"
    message = printed(statement, 0, tmp_path / "policy.json" / "cache")
    assert message.startswith("Cannot write Matplotlib's cache: ")


def test_a_plot_is_drawn_though_its_font_cache_does_not_fit(tmp_path):
    statement = (
        "from treepolicy.views.style import figure_bytes, panels; figure, _ = panels(None); "
        "figure.suptitle('words'); print(figure_bytes(figure, 'pdf')[:4].decode())"
    )
    assert printed(statement, 1024, tmp_path / "cache") == "%PDF\n"
