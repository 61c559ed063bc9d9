import shutil

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from campaign import InputError
from campaign_jobs.audit import DEFAULT_VECTORS, audit
from campaign_jobs.references import compare


@pytest.fixture
def vectors(tmp_path):
    return shutil.copytree(DEFAULT_VECTORS, tmp_path / "vectors")


def rewrite(path, changes):
    """Apply a function to each named array. None removes it."""
    with np.load(path) as archive:
        arrays = dict(archive)
    arrays |= {key: change(arrays.get(key)) for key, change in changes.items()}
    np.savez(path, **{key: array for key, array in arrays.items() if array is not None})


def run(*arguments):
    return CliRunner().invoke(audit, [str(argument) for argument in arguments])


def test_the_shipped_vectors_pass():
    result = run()
    assert result.exit_code == 0
    assert result.output.count(" ok ") == 7
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize("model", ["agcrn", "clcrn", "mtgode", "stgode"])
def test_every_gradient_is_compared(model):
    path = DEFAULT_VECTORS / f"{model}.npz"
    errors = {case.prefix + key: e for case in compare(path).values() for key, e in case.gradients.items()}
    assert set(errors) == {key for key in np.load(path) if key.startswith("g.") or "/grad/" in key}
    assert max(errors.values()) < 1e-11


@pytest.mark.parametrize(
    ("model", "key", "error"),
    [
        ("agcrn", "det/grad/node", 2e-6),
        ("clcrn", "paper/after/norm2.var", 2e-6),
        ("mtgode", "g.emb2", np.nan),
        ("mtgode", "w.in_b", np.nan),
        ("stgode", "y_eval", -2e-6),
    ],
)
def test_an_error_or_a_nan_exits_1(vectors, model, key, error):
    rewrite(vectors / f"{model}.npz", {key: lambda array: array + error})
    result = run(vectors)
    assert result.exit_code == 1
    assert result.output.count("FAILED") == 1
    assert f"Beyond 1e-6: {model}" in result.output


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"g.emb1": lambda array: None}, "no array 'g.emb1'"),
        ({"w.in_w": np.transpose}, "'w.in_w' has shape [3, 8], not [8, 3]"),
        ({"y": lambda array: array[:1]}, "'y' has shape"),
        ({"w.extra": lambda array: np.ones(2)}, "no place for 'w.extra'"),
        ({"x": lambda array: array[..., :2]}, "does not fit MTGODE"),
        ({"cfg.N": lambda array: np.array("seven")}, "does not fit MTGODE"),
        ({"x": lambda array: np.array([{}])}, "not a NumPy archive of numbers"),
    ],
)
def test_unfit_vectors_are_named(vectors, changes, message):
    rewrite(vectors / "mtgode.npz", changes)
    error = run(vectors).exception
    assert isinstance(error, InputError)
    assert message in str(error)
    assert "mtgode.npz" in str(error)


def test_a_bad_folder_is_named(vectors):
    assert "is not a folder" in str(run(vectors / "absent").exception)
    (vectors / "mtgode.npz").write_text("version https://git-lfs")
    assert "mtgode.npz is not a NumPy archive" in str(run(vectors).exception)
    (vectors / "clcrn.npz").unlink()
    assert "lacks clcrn.npz" in str(run(vectors).exception)
