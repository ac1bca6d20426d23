"""What the user docs of a release show keeps working: names, parameters, options and JSON keys.

The API reference shows each signature, so the order of positional parameters is promised too. Hooks
that the docs do not show, the constructors of results, and pickles of results are not.

Each ``surface-COMMIT.json`` was written by running this file on that commit, with its checkout as
the argument. Never write one again.
"""

import dataclasses
import importlib
import inspect
import json
import os
import re
import sys
import tempfile
import typing
from functools import partial
from pathlib import Path
from types import FunctionType

import numpy as np
import pytest
import typer
from typer.testing import CliRunner

import diversa as dv
from diversa.cli import app
from diversa.kernels import Kernel

RELEASES = ["0bb3854"]
# None leaves the tolerance to the solver, and a test below holds the released solvers to theirs.
BY_SOLVER = ("rtol", "0.01", "None")
# The shares of a vote passed for the classifier's probabilities. The changelog has the step.
BY_PROBABILITIES = ("loss", "'zero_one'", "'cross_entropy'")
MODULES = [
    "diversa",
    "diversa.kernels",
    "diversa.metrics",
    "diversa.ensemble",
    "diversa.sklearn",
    "diversa.plot",
    "diversa.dask",
    "diversa.torch",
    "diversa.torch.lightning",
    "diversa.torch.huggingface",
    "diversa.torch.torchmetrics",
    "diversa.compat.vendi",
    "diversa.compat.text_utils",
    "diversa.compat.image_utils",
    "diversa.compat.molecule_utils",
]
RUNS = [
    "score rows.npy --q 1 --q 2",
    "score rows.npy --kernel rbf --sample-size 10",
    "score rows.npy --checkpoint checkpoint.npz",
    "score texts.csv --column text --by label --condition label --quality rating",
    "score texts.csv --column text --by label --sample-size 5",
    "score rows.npy --saturation",
    "score molecules.smi",
    "dedup texts.csv --column text -o kept.csv",
    "dedup rows.npy --against rows.npy",
    "compare answers.csv answers.csv --column text --by prompt",
    "select rows.npy -k 3",
    "embed molecules.smi -o molecules.npz",
    "compare rows.npy other.npy --reference other.npy",
    "select texts.csv --column text -k 3 -o picks.csv",
    "report texts.csv --column text --by label -o page.html",
    "report rows.npy other.npy -o page.html",
    "report votes.csv --labels label -o page.html",
    "hill counts.csv",
    "ensemble votes.csv --labels label --fit-weights --prune 2 --held-out",
    "ensemble votes.csv --labels label --metric accuracy --apply votes.csv -o combined.csv",
    "hill counts.csv --q 0 --sample-size smallest",
    "hill counts.csv --q 0 --coverage 0.8",
    "demo -o page.html",
]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith("diversa")


def parameters(function):
    found = []
    for parameter in inspect.signature(function).parameters.values():
        default = parameter.default
        if default is parameter.empty:
            default = "required"
        elif isinstance(default, str | int | float | tuple | None):
            default = repr(default)
        else:
            default = "an object"
        if not parameter.name.startswith("_"):
            found.append([parameter.name, parameter.kind.name, default])
    return found


def members(cls):
    """The fields, properties and methods that diversa itself gives a class."""
    found = dict.fromkeys(getattr(cls, "_fields", ()))
    if dataclasses.is_dataclass(cls):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(cls))
    for owner in filter(is_ours, cls.__mro__):
        for name in vars(owner):
            member = getattr(cls, name, None)
            is_method = inspect.isroutine(member) and is_ours(member)
            found[name] = parameters(member) if is_method else None
    return {name: about for name, about in found.items() if not name.startswith("_")}


def is_shown(cls, name, manual):
    """Whether the API reference has an entry for a member, or the docs mention it."""
    if issubclass(cls, Kernel):  # the solvers call their methods, and users give only settings
        return name == "name" or name in inspect.signature(cls).parameters
    if is_called(cls) and getattr(cls, name) is None:  # each instance has its own
        return False
    own = vars(cls).get(name)
    has_entry = isinstance(own, property | classmethod | FunctionType) and own.__doc__
    return bool(has_entry or re.search(rf"\b{name}\b", cls.__doc__) or name in manual)


def is_called(thing):
    """Whether users call it. They are given results and errors, and do not construct them."""
    if not inspect.isclass(thing) or issubclass(thing, Kernel):
        return callable(thing)
    return not (dataclasses.is_dataclass(thing) or issubclass(thing, BaseException | tuple))


def python_names(is_wanted=lambda cls, name: True):
    """From each dotted name to its parameters, or to None if it is not called."""
    found = {}
    for path in MODULES:
        module = importlib.import_module(path)
        defined = [n for n, v in vars(module).items() if getattr(v, "__module__", "") == path]
        for name in getattr(module, "__all__", [n for n in defined if not n.startswith("_")]):
            thing = getattr(module, name)
            found[f"{path}.{name}"] = parameters(thing) if is_called(thing) else None
            for key, about in (members(thing) if inspect.isclass(thing) else {}).items():
                if is_wanted(thing, key):
                    found[f"{path}.{name}.{key}"] = about
    return found


def words_in_code(checkout):
    """The names that the user docs write as an attribute, or between backticks."""
    pages = [checkout / "README.md", *(checkout / "docs").rglob("*.md")]
    text = " ".join(page.read_text("utf-8") for page in pages if page.name != "architecture.md")
    return set(re.findall(r"[.`](\w+)", text))


def choices(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [choice for part in typing.get_args(annotation) for choice in choices(part)]


def command_options():
    found = {}
    functions = {c.name or c.callback.__name__: c.callback for c in app.registered_commands}
    for name, command in typer.main.get_command(app).commands.items():
        for option in command.params:
            is_argument = option.param_type_name == "argument"
            for flag in ["argument"] if is_argument else option.opts + option.secondary_opts:
                found[f"{name} {flag}"] = {
                    "default": None if option.required else option.default,
                    "required": option.required,
                    "values": [option.nargs, option.multiple],
                    "choices": choices(functions[name].__annotations__[option.name]),
                }
    return found


def write_inputs():
    rng = np.random.default_rng(0)
    np.save("rows.npy", rng.normal(size=(40, 4)))
    np.save("other.npy", rng.normal(size=(40, 4)))
    texts = [
        f"question number {i} about topic {i % 7},{'ab'[i % 2]},{i % 5 + 1}" for i in range(40)
    ]
    Path("texts.csv").write_text("\n".join(["text,label,rating", *texts]))
    answers = [f"answer number {i} in style {i % 5},question {i % 8}" for i in range(32)]
    Path("answers.csv").write_text("\n".join(["text,prompt", *answers]))
    Path("molecules.smi").write_text("CCO\nc1ccccc1\nCC(=O)O\n")
    Path("counts.csv").write_text("site,oak,ash,elm\nnorth,5,3,0\nsouth,1,7,2\n")
    votes = [",".join(rng.choice(["cat", "dog"], 4)) for _ in range(40)]
    Path("votes.csv").write_text("\n".join(["a,b,c,label", *votes]))


def key_paths(value, above=""):
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, above)}
    if not isinstance(value, dict):
        return set()
    paths = {f"{above}/{key}" for key in value}
    return paths.union(*(key_paths(item, f"{above}/{key}") for key, item in value.items()))


def json_keys(run):
    result = CliRunner().invoke(app, [*run.split(), "--json"], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    return sorted(key_paths(json.loads(result.stdout)))


@pytest.fixture(params=RELEASES)
def release(request):
    return json.loads((Path(__file__).parent / f"surface-{request.param}.json").read_text())


def test_every_released_name_takes_its_released_arguments(release):
    today = python_names()
    assert sorted(release["python"].keys() - today.keys()) == []
    for name, released in release["python"].items():
        if released is None:
            continue
        positional = [p[:2] for p in released if p[1].startswith("POSITIONAL")]
        assert [p[:2] for p in today[name][: len(positional)]] == positional, name
        defaults = {parameter: default for parameter, _, default in today[name]}
        for parameter, _, default in released:
            assert parameter in defaults, name
            now = defaults.pop(parameter)
            is_same = default in ("required", now) or (parameter, default, now) == BY_SOLVER
            is_same |= "Classifier" in name and (parameter, default, now) == BY_PROBABILITIES
            assert is_same, (name, parameter)
        added = [p for p in today[name] if p[0] in defaults and not p[1].startswith("VAR")]
        assert all(default != "required" for _, _, default in added), name


def test_the_default_tolerance_of_lanczos_is_the_released_one(digits):
    score = partial(dv.vendi, digits[:600], kernel="rbf", q=0.5, method="lanczos")
    assert score() == score(rtol=0.01) != score(rtol=0.05)


def test_every_released_option_takes_its_released_values(release):
    today = command_options()
    for flag, released in release["options"].items():
        assert set(released["choices"]) <= set(today[flag]["choices"] or released["choices"]), flag
        then, now = released["default"], today[flag]["default"]
        assert now == then or (flag.split("--")[-1], repr(then), repr(now)) == BY_SOLVER, flag
        assert today[flag]["values"] == released["values"], flag
    for flag, option in today.items():
        is_old_command = f"{flag.split()[0]} --json" in release["options"]
        if is_old_command and option["required"]:
            assert release["options"][flag]["required"], flag


@pytest.mark.parametrize("run", RUNS)
def test_every_released_json_key_is_printed(release, run, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write_inputs()
    lacking = set(release["json"][run]) - set(json_keys(run))
    # That option is the ngram kernel's, which is no default now.
    assert not [key for key in lacking if not key.endswith("/kernel_options/orders")]


if __name__ == "__main__":
    manual = words_in_code(Path(sys.argv[1]))
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        write_inputs()
        surface = {
            "python": python_names(lambda cls, name: is_shown(cls, name, manual)),
            "options": command_options(),
            "json": {run: json_keys(run) for run in RUNS},
        }
    # A line for each name, so that the file can be searched.
    parts = [
        f'"{part}": {{\n' + ",\n".join(f'"{k}": {json.dumps(v)}' for k, v in names.items()) + "\n}"
        for part, names in surface.items()
    ]
    sys.stdout.write("{\n" + ",\n".join(parts) + "\n}\n")
