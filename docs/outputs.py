"""Run the tutorials, and write what they print and draw back into the manual.

python docs/outputs.py
"""

import contextlib
import io
import re
import shutil
import tempfile
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).resolve().parent
# A block of code, and the block of output that may follow it.
BLOCK = re.compile(r"(?P<source>```python\n(?P<code>.*?)```\n)(?:\n```text\n(?P<shown>.*?)```\n)?", re.DOTALL)


def run(page: str) -> list[str]:
    """What each of a page's Python blocks prints. They run in order, in the current folder."""
    names, printed = {}, []
    display = "display.width", 120, "display.max_columns", 20, "display.precision", 3
    for block in BLOCK.finditer(page):
        with pd.option_context(*display), contextlib.redirect_stdout(io.StringIO()) as output:
            exec(block["code"], names)
        printed.append(re.sub(r" +\n", "\n", output.getvalue()))
    return printed


def refresh(path: Path) -> None:
    page = path.read_text("utf-8")
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        printed = iter(run(page))
        for picture in Path().glob("*.png"):
            shutil.copy(picture, DOCS / "images")

    def with_output(block: re.Match) -> str:
        output = next(printed)
        return f"{block['source']}\n```text\n{output}```\n" if output else block["source"]

    path.write_text(BLOCK.sub(with_output, page), "utf-8")


if __name__ == "__main__":
    for tutorial in sorted(DOCS.glob("tutorial-*.md")):
        refresh(tutorial)
