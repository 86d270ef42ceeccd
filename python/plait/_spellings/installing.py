"""Adds the table's spellings to Plait's modules and to `Tensor`."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Iterator
from typing import Any, NamedTuple

from plait._C import Tensor
from plait._C.spellings import add_synonyms, as_method, set_other_spelling
from plait._spellings import calling, einops_backend, in_place
from plait._spellings.calling import Function, Spelling
from plait._spellings.table import TABLE, VALUES, Place, Row

MODULES = {
    Place.FUNCTION: "plait",
    Place.LINALG: "plait.linalg",
    Place.FUNCTIONAL: "plait.nn.functional",
    Place.INIT: "plait.nn.init",
    Place.CUDA: "plait.cuda",
}


class Entry(NamedTuple):
    """One name in one place."""

    place: Place
    name: str
    function: Function


# The entries whose names Plait did not have.
ADDED: set[tuple[Place, str]] = set()


def entries(row: Row) -> Iterator[Entry]:
    places = [each for each in (*MODULES, Place.METHOD, Place.PROPERTY) if each in row.places]
    changer = in_place.overwrite if Place.IN_PLACE in row.places else None
    changer = in_place.overwrite_in_one_pass if Place.ONE_FORMULA in row.places else changer
    changer = in_place.reshape_in_place if Place.RESHAPES in row.places else changer
    takes_inplace = Place.TAKES_INPLACE in row.places
    for item in row.names.split():
        name, _, own = item.partition("=")
        function = getattr(row.source, own or name)
        for place in places:
            yield Entry(
                place, name, calling.taking_inplace(function) if takes_inplace else function
            )
        if changer is not None:
            # A module may have a more direct way than computing the result and copying it.
            direct = getattr(row.source, f"{own or name}_", None)
            yield Entry(Place.METHOD, f"{name}_", direct or _changing(changer, function))


def _changing(changer: Function, function: Function) -> Function:
    changing: Any = functools.partial(changer, function)
    changing.__wrapped__ = function
    return changing  # type: ignore[no-any-return]


def _named(call: Any, function: Function, module: str, qualified_name: str) -> Any:
    """Makes `call` show the parameters of `function`, and pickle by its own name."""
    call.__wrapped__, call.__doc__ = function, function.__doc__
    call.__module__, call.__qualname__ = module, qualified_name
    call.__name__ = qualified_name.rpartition(".")[2]
    return call


def _add_fallback(owner: Any, entry: Entry, own: Function, options: set[Place]) -> None:
    name, is_method = entry.name, owner is Tensor
    fallback = Spelling(
        name,
        entry.function,
        own,
        is_method=is_method,
        is_fallback=True,
        draws=Place.DRAWS in options,
    ).entry()
    if is_method and Place.NO_BARE_AXIS in options:
        fallback = calling.refusing_bare_axis(name, fallback)
    if entry.function is own:
        add_synonyms(own, calling.SYNONYMS)
    most_positional = 1 if is_method and Place.BY_POSITION in options else None
    if not set_other_spelling(own, fallback, most_positional):
        setattr(owner, name, _named(calling.either(own, fallback), own, owner.__name__, name))


def _add(owner: Any, entry: Entry, options: set[Place], numpy_form: Function | None) -> None:
    _, name, function = entry
    is_method, draws = owner is Tensor, Place.DRAWS in options
    if isinstance(function, types.BuiltinFunctionType):
        setattr(owner, name, as_method(function) if is_method else function)
        fallback = Spelling(name, function, function, is_fallback=True, draws=draws)
        set_other_spelling(function, fallback.entry())
        add_synonyms(function, calling.SYNONYMS)
        return
    call = Spelling(name, function, numpy_form, is_method=is_method, draws=draws).entry()
    home = ("plait", f"Tensor.{name}") if is_method else (owner.__name__, name)
    setattr(owner, name, _named(call, function, *home))


def install() -> None:
    package = sys.modules["plait"]
    numpy_forms = dict(vars(package))
    for row in TABLE:
        options = {each for each in Place if each in row.places}
        for entry in entries(row):
            if entry.place is Place.PROPERTY:
                setattr(Tensor, entry.name, property(entry.function))
                continue
            owner = Tensor if entry.place is Place.METHOD else sys.modules[MODULES[entry.place]]
            if entry.name in vars(owner):
                _add_fallback(owner, entry, getattr(owner, entry.name), options)
            else:
                ADDED.add((entry.place, entry.name))
                _add(owner, entry, options, numpy_forms.get(entry.name))
    vars(package).update(VALUES)
    einops_backend.install()
