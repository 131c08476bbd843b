"""The API reference is made of the docstrings, so each must say all that a caller needs."""

import inspect
import re

import pytest

from support.public_api import PROTOCOLS, function_of, members_of, parameters_of, public_objects


def faults_of(path, value):
    function, name = function_of(value), path.rpartition(".")[2]
    # A dataclass or a named tuple that has none gets its signature for one.
    if not (text := function.__doc__) or text.startswith(f"{name}("):
        yield "has no docstring"
        return
    names = [parameter.name for parameter in parameters_of(path, value) or ()]
    if inspect.isclass(value):
        members = members_of(value).items()
        names += [x for x, member in members if member is None and x not in PROTOCOLS]
    if unexplained := [x for x in names if not re.search(rf"^ +\**{x}:|`\**{x}[`=]", text, re.M)]:
        yield f"does not explain {', '.join(dict.fromkeys(unexplained))}"
    if not (inspect.isclass(value) or inspect.ismodule(value) or isinstance(value, property)):
        result = getattr(inspect.unwrap(function), "__annotations__", {}).get("return")
        if result not in (None, "None") and not re.search("[Rr]eturn|[Yy]ield", text):
            yield "does not say what it returns"


def test_every_public_name_explains_its_arguments_attributes_and_result():
    for framework in ("lightning", "onnx", "transformers"):
        pytest.importorskip(framework)
    found = [
        f"{path} {x}" for path, value in public_objects().items() for x in faults_of(path, value)
    ]
    assert not found, "\n".join(found)
