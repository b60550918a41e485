"""Every notebook is stored with its plots, and still runs."""

from pathlib import Path

import pytest

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook(path, tmp_path, monkeypatch):
    import nbclient
    import nbformat

    def plots():
        return sum(
            "image/png" in output.get("data", ()) for cell in notebook.cells for output in cell.get("outputs", ())
        )

    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    stored = plots()
    nbclient.execute(notebook, cwd=tmp_path)
    assert plots() == stored > 0
