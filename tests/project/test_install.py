"""The base install, in a new environment. It downloads packages, so it is among the long tests."""

import subprocess
import sys

import pytest
from driving import ROOT


@pytest.mark.long
def test_the_base_install_from_git_runs_a_sweep_without_torch(tmp_path):
    env, project = tmp_path / "env", tmp_path / "project"
    project.mkdir()
    subprocess.run([sys.executable, "-m", "venv", env], check=True)
    subprocess.run(
        [env / "bin/pip", "install", "--quiet", "--no-compile", f"git+{ROOT.as_uri()}"], check=True
    )
    assert not list(env.glob("lib/*/site-packages/torch*"))

    def campaign(*arguments):
        done = subprocess.run(
            [env / "bin/campaign", *arguments],
            cwd=project,
            env={"PATH": f"{env}/bin:/usr/bin:/bin", "HOME": str(tmp_path)},
            capture_output=True,
            text=True,
        )
        return done.returncode, done.stderr

    for command in ("--help", "init", "submit sweep.yaml --local", "collect"):
        code, said = campaign(*command.split())
        assert code == 0, said
    assert (project / "runs/sweep/report/report.html").exists()
    for command in ("submit demo --local", "audit", "data fetch knmi --out here"):
        code, said = campaign(*command.split())
        assert code == 2 and said.count("\n") == 1, said
        assert f"pip install 'campaign[studies] @ git+{ROOT.as_uri()}@" in said
