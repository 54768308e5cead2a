from threading import Thread

import pytest

from jbayes.files.folder import SCRATCH, Folder
from jbayes.tables.archive import replacing


def writers(**texts):
    return {f"{name}.csv": lambda path, text=text: path.write_text(text) for name, text in texts.items()}


def contents(folder):
    return {path.name: path.read_text() for path in folder.iterdir() if not path.name.startswith(".jbayes")}


@pytest.mark.parametrize("error", [OSError, KeyboardInterrupt])
def test_a_failed_run_leaves_the_earlier_results_whole(tmp_path, error):
    def fail(path):
        path.write_text("half")
        raise error

    folder = Folder(tmp_path, "forecast", [])
    folder.publish(writers(a="old", b="old", c="old"))
    before = sorted(tmp_path.iterdir())
    with pytest.raises(error):
        folder.publish(writers(a="new") | {"b.csv": fail})
    assert sorted(tmp_path.iterdir()) == before and set(contents(tmp_path).values()) == {"old"}


def test_stale_files_go_and_those_of_other_commands_stay(tmp_path):
    Folder(tmp_path, "fit", []).publish(writers(summary="fit"))
    Folder(tmp_path, "forecast", []).publish(writers(a="old", b="old"))
    assert Folder(tmp_path, "forecast", []).publish(writers(a="new")) == []
    assert contents(tmp_path) == {"a.csv": "new", "summary.csv": "fit"}


def test_the_users_own_and_edited_files_are_never_lost(tmp_path):
    folder = Folder(tmp_path, "forecast", [])
    folder.publish(writers(b="old"))
    (tmp_path / "a.csv").write_text("mine")
    (tmp_path / "b.csv").write_text("edited")
    assert len(folder.publish(writers(a="new"))) == 2
    assert contents(tmp_path) == {"a.csv": "new", "a.kept-1.csv": "mine", "b.kept-1.csv": "edited"}


def test_an_input_is_never_overwritten(tmp_path):
    (source := tmp_path / "a.csv").write_text("input")
    with pytest.raises(ValueError, match="would overwrite"):
        Folder(tmp_path, "forecast", [source]).publish(writers(a="new"))
    with pytest.raises(ValueError, match="is a file"):
        Folder(source / "results", "forecast", []).check([])
    assert contents(tmp_path) == {"a.csv": "input"}


def test_a_second_run_waits_for_the_first(tmp_path):
    second = Thread(target=Folder(tmp_path, "forecast", []).publish, args=[writers(a="second", b="second")])

    def write_slowly(path):
        path.write_text("first")
        second.start()
        second.join(0.2)

    assert Folder(tmp_path, "forecast", []).publish(writers(a="first") | {"b.csv": write_slowly}) == []
    second.join()
    assert contents(tmp_path) == {"a.csv": "second", "b.csv": "second"}


def test_what_a_killed_run_left_is_cleared(tmp_path):
    never_finished = replacing(tmp_path / "a.xlsx")
    never_finished.__enter__().write_text("half")
    (scratch := tmp_path / f"{SCRATCH}1").mkdir()
    (scratch / "rows").write_text("half")
    (tmp_path / ".notes.csv").write_text("mine")
    Folder(tmp_path, "forecast", []).publish(writers(a="new"))
    assert contents(tmp_path) == {"a.csv": "new", ".notes.csv": "mine"} and not scratch.exists()
