"""Adds PyTorch's spellings to the extension's type stubs, for generate_stubs.py.

A name that Plait has too gains an overload. The functions that `plait` gains go into a stub of
their own, and the methods into bases of `Tensor`.
"""

import ast
import copy
import inspect
import re
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from plait._spellings.calling import GROUPS
from plait._spellings.installing import ADDED, Entry, entries
from plait._spellings.table import BUILT_IN_NAMES, TABLE, VALUES, Place

STUBS = {
    Place.FUNCTION: "ops",
    Place.LINALG: "linalg",
    Place.FUNCTIONAL: "functional",
    Place.INIT: "init",
    Place.CUDA: "cuda",
}
IMPORTS = (
    "import collections.abc, typing, numpy, plait\nfrom typing import Any, Literal, Optional, Union"
)
Body = list[ast.stmt]


def definitions(body: Body, name: str) -> list[ast.FunctionDef]:
    return [each for each in body if isinstance(each, ast.FunctionDef) and each.name == name]


def parsed_function(text: str) -> ast.FunctionDef:
    node = ast.parse(text).body[0]
    assert isinstance(node, ast.FunctionDef)
    return node


def from_python(function: Any) -> ast.FunctionDef:
    signature = inspect.signature(function, eval_str=True)
    parameters = [
        each if each.default is each.empty else each.replace(default=...)
        for each in signature.parameters.values()
    ]
    text = str(signature.replace(parameters=parameters)).replace("= Ellipsis", "= ...")
    doc = inspect.getdoc(inspect.unwrap(function))
    return parsed_function(
        f"def f{text.replace('NoneType', 'None')}: {repr(doc) if doc else '...'}"
    )


def with_pytorch_keywords(node: ast.FunctionDef) -> ast.FunctionDef:
    renamed = copy.deepcopy(node)
    parameters = [*renamed.args.args, *renamed.args.kwonlyargs]
    for each in parameters:
        usual = GROUPS.get(each.arg, [each.arg])[0]
        is_operand = each.arg in ("x", "x1", "x2")
        if not is_operand and usual not in [other.arg for other in parameters]:
            each.arg = usual
    return renamed


def forms_of(entry: Entry, draws: bool, stubs: dict[str, ast.Module]) -> Iterator[ast.FunctionDef]:
    function = inspect.unwrap(entry.function)
    if isinstance(function, types.BuiltinFunctionType):
        home = stubs[function.__module__.rpartition(".")[2]]
        own = copy.deepcopy(definitions(home.body, function.__name__)[0])
        forms = [own, with_pytorch_keywords(own)]
    else:
        forms = [from_python(function)]
    for node in forms:
        node.name, node.decorator_list = entry.name, []
        if entry.place in (Place.METHOD, Place.PROPERTY):
            node.args.args[0] = ast.arg("self")
        if draws:
            node.args.kwonlyargs.append(ast.arg("generator", ast.Name("plait.Generator | None")))
            node.args.kw_defaults.append(ast.Constant(...))
        yield node


def add(body: Body, node: ast.FunctionDef) -> None:
    """Adds `node`, as a further overload if its name is there with other parameters."""
    known = definitions(body, node.name)
    if any(ast.dump(each.args) == ast.dump(node.args) for each in known):
        return
    body.insert(body.index(known[-1]) + 1 if known else len(body), node)
    for each in [*known, node] if known else []:
        each.decorator_list = [ast.Name("typing.overload")]


def value_stub(name: str, value: object) -> ast.stmt:
    kind = value if isinstance(value, type) else type(value)
    path = f"{kind.__module__}.{kind.__qualname__}"
    return ast.parse(f"{name} = {path}" if kind is value else f"{name}: {path}").body[0]


def new_class(name: str, base: str | None) -> ast.ClassDef:
    node = ast.parse(f"class {name}({base or ''}): ...").body[0]
    assert isinstance(node, ast.ClassDef)
    return node


def write(path: Path, module: ast.Module) -> None:
    text = ast.unparse(ast.fix_missing_locations(module))
    private = sorted(set(re.findall(r"plait\._(?!C\b)[\w.]+(?=\.\w+)", text)))
    imports = "\n".join([IMPORTS, *(f"import {name}" for name in private)])
    future = "from __future__ import annotations"
    path.write_text(text.replace(future, f"{future}\n{imports}", 1) + "\n", encoding="utf-8")


def add_to(folder: Path) -> None:
    def read(name: str) -> ast.Module:
        return ast.parse((folder / f"{name}.pyi").read_text(encoding="utf-8"))

    originals = {name: read(name) for name in STUBS.values()}
    stubs = {name: read(name) for name in ("__init__", *STUBS.values())}
    for name in "added_spellings", "built_in_names":
        stubs[name] = ast.parse("from __future__ import annotations")
    root = stubs["__init__"].body
    tensor = next(x for x in root if isinstance(x, ast.ClassDef) and x.name == "Tensor")
    # In one body with the others, the likes of `float` would hide Python's own from annotations.
    casts, methods = new_class("_Casts", None), new_class("_Spellings", "_Casts")
    root[root.index(tensor) : root.index(tensor)] = casts, methods
    tensor.bases = [ast.Name(methods.name)]

    for row in TABLE:
        for entry in entries(row):
            is_added = (entry.place, entry.name) in ADDED
            if entry.place is Place.PROPERTY:
                (node,) = forms_of(entry, False, originals)
                node.decorator_list = [ast.Name("property")]
                tensor.body = [
                    *(x for x in tensor.body if x not in definitions(tensor.body, node.name)),
                    node,
                ]
                continue
            if entry.place is Place.METHOD:
                hides = entry.name in ("bool", "int", "float")
                body = (casts if hides else methods if is_added else tensor).body
            elif entry.place is Place.FUNCTION and is_added:
                body = stubs["added_spellings"].body
            else:
                body = stubs[STUBS[entry.place]].body
            if is_added or definitions(body, entry.name):
                for node in forms_of(entry, Place.DRAWS in row.places, originals):
                    add(body, node)

    stubs["added_spellings"].body += [value_stub(*item) for item in VALUES.items()]
    stubs["built_in_names"].body += [value_stub(*item) for item in BUILT_IN_NAMES.items()]
    stubs["cuda"].body = [x for x in stubs["cuda"].body if not ast.unparse(x).startswith("__all__")]
    for name, module in stubs.items():
        write(folder / f"{name}.pyi", module)
