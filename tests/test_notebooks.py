"""To refresh the stored outputs: jupyter execute --inplace notebooks/*.ipynb"""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parents[1]

each_notebook = pytest.mark.parametrize(
    "name",
    [
        "1_train_and_evaluate",
        "2_distil_your_agent",
        "3_your_own_environment",
        "4_requirements_for_a_heat_pump",
    ],
)


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


def displayed(notebook):
    """For each code cell, the media types that it shows."""
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    return [{kind for out in cell.outputs for kind in out.get("data", ())} for cell in cells]


@pytest.mark.slow
@each_notebook
def test_it_runs_and_shows_the_kinds_of_output_that_are_stored(name, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")  # The kernel then shows pyplot figures, as a reader's does.
    shutil.copytree(ROOT / "envs", "envs")
    Path("notebooks").mkdir()
    fresh = NotebookClient(read(name), timeout=900).execute(cwd="notebooks")
    assert displayed(fresh) == displayed(read(name))
    assert {"image/png", "image/svg+xml", "text/html"} <= set().union(*displayed(fresh))


@each_notebook
def test_the_stored_outputs_hold_no_error_or_warning(name):
    outputs = [out for cell in read(name).cells for out in cell.get("outputs", ())]
    assert outputs
    assert not [out for out in outputs if "traceback" in out or out.get("name") == "stderr"]
