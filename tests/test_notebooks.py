"""The notebooks in a real kernel, at a tiny size."""

import copy

import nbformat
import pytest
from helpers import ROOT
from nbclient import NotebookClient

NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))


def test_all_six_share_one_set_up():
    cells = [nbformat.read(path, 4).cells[1].source for path in NOTEBOOKS]
    assert len(cells) == 6 and len(set(cells)) == 1


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_every_cell_runs_twice_and_draws_the_same(path, tmp_path, monkeypatch):
    monkeypatch.setenv("CNN_JAX_SMOKE", "1")
    notebook = nbformat.read(path, 4)
    code = [cell for cell in notebook.cells if cell.cell_type == "code"]
    notebook.cells = [copy.deepcopy(cell) for cell in code for _ in range(2)]
    NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    drawn = [
        [out.data["image/png"] for out in cell.outputs if "image/png" in out.get("data", {})]
        for cell in notebook.cells
    ]
    assert drawn[::2] == drawn[1::2] and sum(map(len, drawn[::2])) >= 2
