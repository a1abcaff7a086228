"""A program written against release 0.1 finds every name, argument, flag and key that it used."""

import inspect
import json
import runpy
from importlib import import_module
from operator import attrgetter
from pathlib import Path

import pytest

from anesim.toolchain.formats.descriptor import find_field

RELEASED = json.loads(Path(__file__).with_name("interface.json").read_bytes())
TODAY = runpy.run_path(str(Path(__file__).with_name("write_interface.py")))


def breaks(function, released):
    """Why a call that the `released` signature took might fail on `function`, if it might."""
    parameters = [p for p in released.split() if not p.startswith("*")]
    positional = [p.rstrip("=") for p in parameters if not p.startswith(":")]
    required = {p.lstrip(":"): 0 for p in parameters if not p.endswith("=")}
    signature = inspect.signature(function)
    try:
        signature.bind(**required)
        signature.bind(**{p.strip(":="): 0 for p in parameters})
        in_order = signature.bind_partial(*positional).arguments
    except TypeError as error:
        return str(error)
    return "" if all(name == value for name, value in in_order.items()) else "the order changed"


@pytest.mark.parametrize(
    ("released", "reason"),
    [
        ("a b= :c=", ""),
        ("b a", "order"),
        ("a :d=", "unexpected"),
        ("a= b=", "missing"),
        ("a b c", "too many"),
    ],
)
def test_a_changed_signature_is_noticed(released, reason):
    found = breaks(lambda a, b=0, *, c=0: None, released)
    assert reason in found and bool(found) == bool(reason)


@pytest.mark.parametrize("path", RELEASED["names"])
def test_names_and_signatures(path):
    module, broken = import_module(f"anesim.{path}"), {}
    for name, released in RELEASED["names"][path].items():
        try:
            value = attrgetter(name)(module)
        except AttributeError:
            broken[name] = "it is gone"
        else:
            broken[name] = released is not None and breaks(value, released)
    assert {name: reason for name, reason in broken.items() if reason} == {}


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_flags(command):
    assert set(RELEASED["flags"][command].split()) <= set(TODAY["flags"](command).split())


def test_report_keys():
    assert set(RELEASED["report"].split()) <= set(TODAY["report_keys"]())


def test_field_names():
    assert all(find_field(path).path == path for path in RELEASED["fields"].split())
