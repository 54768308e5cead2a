import pytest

from jbayes.cli import run


@pytest.fixture
def jbayes(capsys, tmp_path, monkeypatch):
    """Runs a command line in an empty folder, checks its status, and returns what it printed."""
    monkeypatch.chdir(tmp_path)

    def jbayes(line, *more, fails=False):
        status = run([*line.split(), *map(str, more)])
        out, err = capsys.readouterr()
        assert bool(status) == fails, err
        if fails:
            assert [line for line in err.splitlines() if not line.startswith("Warning: ")] == [err.splitlines()[-1]]
            assert err.splitlines()[-1].startswith("Error: ")
        return out + err

    return jbayes
