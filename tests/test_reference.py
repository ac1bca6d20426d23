"""The API reference is built from the docstrings, so each public name must explain itself."""

import dataclasses
import doctest
import importlib
import inspect
import re
from pathlib import Path

import pytest

import diversa
import diversa.compat

MODULES = [
    "diversa",
    "diversa.dask",
    "diversa.ensemble",
    "diversa.kernels",
    "diversa.metrics",
    "diversa.plot",
    "diversa.sklearn",
    "diversa.torch",
    "diversa.torch.huggingface",
    "diversa.torch.lightning",
    "diversa.torch.torchmetrics",
]
# Other libraries call these, and document them.
HOOKS = "on_"


def sections(thing):
    parts = re.split(r"^(\w[\w ]*)\n-{3,}\n", inspect.getdoc(thing) or "", flags=re.M)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def entries(section):
    """The names that a section explains. Their descriptions are indented."""
    lines = [line for line in section.splitlines() if not line.startswith(" ")]
    return {name.strip(" *") for line in lines for name in line.split(",")}


def parameters(thing):
    if inspect.isclass(thing) and not inspect.isfunction(thing.__init__):
        return []
    names = inspect.signature(thing).parameters
    return [name for name in names if name != "self" and not name.startswith("_")]


def gaps(thing):
    """The parameters and the sections that its docstring lacks."""
    written = sections(thing)
    explained = entries(written.get("Parameters", ""))
    if dataclasses.is_dataclass(thing):  # a result's parameters are its attributes
        explained |= entries(written.get("Attributes", ""))
    missing = [name for name in parameters(thing) if name not in explained]
    if inspect.isroutine(thing):
        returns_nothing = inspect.signature(thing).return_annotation is None
        if not returns_nothing and "Returns" not in written:
            missing.append("Returns")
    if ">>>" not in written.get("Examples", ""):
        missing.append("Examples")
    return missing


def gaps_by_name(owner, names):
    things = {name: getattr(owner, name) for name in names}
    by_name = {name: gaps(thing) for name, thing in things.items() if callable(thing)}
    return {name: missing for name, missing in by_name.items() if missing}


@pytest.mark.parametrize("name", MODULES)
def test_each_public_name_has_its_parameters_its_result_and_an_example(name):
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:  # an extra is not installed
        pytest.skip(str(error))
    assert gaps_by_name(module, module.__all__) == {}


@pytest.mark.parametrize("name", ["Accumulator", "Dataset", "Report", "Spectrum"])
def test_so_has_each_method_of_the_main_classes(name):
    owner = getattr(diversa, name)
    assert gaps_by_name(owner, [member for member in dir(owner) if member[0] != "_"]) == {}


@pytest.mark.parametrize("name", diversa.compat.__all__)
def test_a_module_that_follows_vendi_score_has_an_example_and_a_line_for_each_function(name):
    module = getattr(diversa.compat, name)
    lines = {
        member: len((function.__doc__ or "").splitlines())
        for member, function in inspect.getmembers(module, inspect.isfunction)
        if function.__module__ == module.__name__ and member[0] != "_"
    }
    assert ">>>" in module.__doc__
    assert set(lines.values()) == {1}, lines


def test_the_examples_of_methods_run_where_a_class_has_taken_its_public_module():
    """pytest looks for them in that module, and passes over them since they are from another."""
    module = pytest.importorskip("diversa.torch")
    owners = [thing for thing in vars(module).values() if inspect.isclass(thing)]
    runner = doctest.DocTestRunner()
    for owner in (owner for owner in owners if owner.__module__ == module.__name__):
        for test in doctest.DocTestFinder().find(owner, module=False):
            runner.run(test)
    assert runner.tries > 40
    assert runner.failures == 0


def test_no_docstring_has_a_sphinx_role_which_the_site_would_show_raw():
    role = re.compile(r":(attr|class|func|meth|mod):`")
    files = Path(diversa.__file__).parent.rglob("*.py")
    assert [file.name for file in files if role.search(file.read_text("utf-8"))] == []


@pytest.mark.parametrize("name", MODULES)
def test_so_has_each_method_that_takes_arguments(name):
    module = pytest.importorskip(name)
    # A kernel's methods are for the solvers, and the reference leaves them out.
    owners = [] if module is diversa.kernels else [getattr(module, n) for n in module.__all__]
    methods = [
        method
        for owner in filter(inspect.isclass, owners)
        for member, method in inspect.getmembers(owner, inspect.isfunction)
        if member[0] != "_" and method.__module__.startswith("diversa") and parameters(method)
    ]
    methods = [method for method in methods if not method.__name__.startswith(HOOKS)]
    assert {method.__qualname__: gaps(method) for method in methods if gaps(method)} == {}
