"""pyproject.toml declares what the source imports, and the constraints files agree with it."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions

from locations import ROOT
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from packaging.version import Version

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]


def by_name(lines):
    return {canonicalize_name(item.name): item for item in map(Requirement, lines)}


def declared(*extras):
    optional = [line for extra in extras for line in PROJECT["optional-dependencies"][extra]]
    found = by_name([*PROJECT["dependencies"], *optional])
    found.pop(PROJECT["name"], None)
    return found


def pins(file_name):
    lines = (ROOT / file_name).read_text().splitlines()
    pinned = by_name(line for line in lines if not line.startswith("#"))
    return {name: Version(next(iter(pin.specifier)).version) for name, pin in pinned.items()}


def imported_packages():
    modules = set()
    for path in [*ROOT.glob("app/**/*.py"), *ROOT.glob("fm_core/**/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                modules |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and not node.level:
                modules.add(node.module)
    # `compression` joins the standard library in Python 3.14.
    not_dependencies = {"app", "fm_core", "compression", *sys.stdlib_module_names}
    return {module.partition(".")[0] for module in modules} - not_dependencies


def test_the_dependencies_are_exactly_what_the_source_imports():
    providers = packages_distributions()
    imported = {canonicalize_name(providers[package][0]) for package in imported_packages()}
    assert imported | {"python-multipart"} == set(declared("dask", "sklearn"))


def test_the_oldest_pins_are_the_lower_bounds():
    oldest = pins("constraints-oldest.txt")
    for name, requirement in declared("dask", "sklearn", "test").items():
        [lower_bound] = [bound.version for bound in requirement.specifier if bound.operator == ">="]
        assert oldest[name] == Version(lower_bound), name


def test_the_usual_pins_are_within_the_bounds():
    usual = pins("constraints.txt")
    for name, requirement in declared(*PROJECT["optional-dependencies"]).items():
        assert usual[name] in requirement.specifier, name
