import pytest
from station_files import data


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def imports(tmp_path, out):
    """Import paths, or a file's content, into `out`. Gives what the command printed."""

    def run(content, *options):
        if isinstance(content, str | bytes):
            path = tmp_path / "input.csv"
            path.write_bytes(content.encode() if isinstance(content, str) else content)
            content = path
        result = data("import", content, *options, "--out", out)
        assert result.exit_code == 0, result.output
        return result.output

    return run
