"""Every public function describes its arguments and its result, and has an example that runs."""

import doctest
import inspect
import re
from pathlib import Path

import pytest

import jbayes as jb

API_PAGE = (Path(__file__).resolve().parents[1] / "docs" / "api.md").read_text("utf-8")


def public_names():
    """Functions and classes, by the name that follows `jb.`"""
    found = {}
    for name in jb.__all__:
        thing = getattr(jb, name)
        if inspect.ismodule(thing):
            found |= {f"{name}.{member}": getattr(thing, member) for member in thing.__all__}
        else:
            found[name] = thing
    return found


def public_members():
    """The methods and properties that the API page lists under a class."""
    found = {}
    for owner, members in re.findall(r"autoclass:: jbayes\.(\S+)\n +:members: (.*)", API_PAGE):
        found |= {f"{owner}.{name}": getattr(NAMES[owner], name) for name in members.split(", ")}
    return found


NAMES = public_names()
PUBLIC = NAMES | public_members()
FUNCTIONS = {name: thing for name, thing in PUBLIC.items() if inspect.isroutine(thing) and callable(thing)}


def described(docstring, *headings):
    """The names that start the entries under those headings."""
    sections = re.findall(rf"^(?:{'|'.join(headings)}):\n((?: +.*\n?)+)", docstring, re.MULTILINE)
    return {name for section in sections for name in re.findall(r"^    \**(\w+): ", section, re.MULTILINE)}


def test_the_api_page_has_every_name():
    assert sorted(re.findall(r"auto(?:function|class):: jbayes\.(\S+)", API_PAGE)) == sorted(NAMES)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_is_described(name):
    docstring, signature = inspect.getdoc(FUNCTIONS[name]) or "", inspect.signature(FUNCTIONS[name])
    assert described(docstring, "Args") == set(signature.parameters) - {"self"}
    assert ("\nReturns:\n" in docstring) == (signature.return_annotation is not None)
    assert ">>> " in docstring


@pytest.mark.parametrize("name", [name for name in PUBLIC if name not in FUNCTIONS])
def test_class_or_property_is_described(name):
    thing = PUBLIC[name]
    docstring = inspect.getdoc(thing)
    assert docstring
    if inspect.isclass(thing) and described(docstring, "Args"):
        assert described(docstring, "Args") == set(inspect.signature(thing).parameters) - {"validate_args"}
    elif inspect.isclass(thing) and issubclass(thing, tuple):
        assert described(docstring, "Attributes") == set(thing._fields)


@pytest.fixture(scope="module")
def set_up():
    names = {}
    exec(re.findall(r"```python\n(.*?)```", API_PAGE, re.DOTALL)[0], names)
    return names


@pytest.mark.usefixtures("in_a_scratch_folder")
@pytest.mark.parametrize("name", [name for name, thing in PUBLIC.items() if ">>> " in (inspect.getdoc(thing) or "")])
def test_example(name, set_up):
    example = doctest.DocTestParser().get_doctest(inspect.getdoc(PUBLIC[name]), dict(set_up), name, None, None)
    report = []
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert not runner.run(example, out=report.append).failed, "".join(report)
