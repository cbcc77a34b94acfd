import json
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
import pytest
from jupyter_client.manager import AsyncKernelManager
from nbclient import NotebookClient

NOTEBOOKS = Path(__file__).parents[2] / "notebooks"


@pytest.fixture
def execute(tmp_path, monkeypatch):
    """Runs a notebook in an empty folder, which must stay empty, and returns the value of an expression after it."""
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")

    def execute(name, expression, figures):
        notebook = nbformat.read(NOTEBOOKS / f"{name}.ipynb", as_version=4)
        notebook.cells.append(nbformat.v4.new_code_cell(f"import json; print(json.dumps({expression}))"))
        (folder := tmp_path / "empty").mkdir()
        with TemporaryDirectory() as sockets:  # pytest's own paths are too long for a socket
            kernel = AsyncKernelManager(transport="ipc", ip=f"{sockets}/kernel")
            client = NotebookClient(notebook, kernel, timeout=1800, startup_timeout=300)
            client.execute(cwd=str(folder), cleanup_kc=True)
        assert not list(folder.iterdir())
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        assert sum("image/png" in output.get("data", {}) for output in outputs) == figures
        return json.loads("".join(output.text for output in notebook.cells[-1].outputs))

    return execute


@pytest.mark.parametrize("path", sorted(NOTEBOOKS.glob("*.ipynb")), ids=lambda path: path.stem)
def test_a_notebook_is_stored_without_outputs_or_a_path_to_data(path):
    code = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert code[0].source in ("SCAN = None", "DRIVE = None")
    assert not any(cell.outputs or cell.execution_count for cell in code)


@pytest.mark.slow
def test_a_turn_moves_a_descriptor_less_than_another_place_does(execute):
    results = execute("1_scan_to_descriptor", "results", figures=3)
    assert set(results) == {"training-free", "OverlapTransformer"}
    for distances in results.values():
        assert 0 < distances["turn"] < distances["elsewhere"]
    assert results["training-free"]["shift"] < results["OverlapTransformer"]["shift"]


@pytest.mark.slow
def test_the_denoiser_removes_clutter_and_cannot_undo_fog(execute):
    errors, recalls = execute("2_weather_and_denoising", "[errors, recalls]", figures=3)
    assert errors["snow"]["denoised"] < 0.8 * errors["snow"]["as seen"]  # untrained, it is the identity
    assert errors["fog"]["blind guess"] < errors["fog"]["denoised"] < errors["fog"]["as seen"]
    for recall in recalls.values():
        assert recall["clear"] > 0.8 and recall["fog"] < recall["clear"] - 0.2


@pytest.mark.slow
def test_revisits_are_located_and_drift_is_corrected(execute):
    located, drift = execute("3_map_and_locate", "[located, worst_drift]", figures=3)
    assert located["of those, found"] > 0.95 * located["scans within 5 m of the map"] > 100
    assert located["unknown, of all"] > 50
    assert located["worst error, m"] < 0.3 and located["worst error, degrees"] < 1
    assert drift["corrected"] < 2 < 10 < drift["odometry"]
