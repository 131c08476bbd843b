"""Lists the public names and signatures. Annotations are left out: their text varies by version."""

import ast
import enum
import importlib.util
import inspect
import re
import textwrap
import types

import typer
from google.protobuf.message import Message

import blobnet
from blobnet import _aliases, db, nn
from blobnet._cli.main import _app
from blobnet.db.contract import DriverContract
from blobnet.runtime.blob_map import BlobMap
from blobnet.runtime.execution.context import Context
from blobnet.runtime.execution.profiles import OperatorProfile

# Users meet these too, but no public function's return type leads to them.
ALSO_HANDED_OUT = [Context, OperatorProfile]
# Public classes of which only blobnet makes instances, so that their constructors may change.
MADE_BY_US = re.compile(
    r"blobnet\.(Predictor|versions\.Op\w+|core\.C\.(Blob|OpSchema)|optimizer\.Optimizer|nn\.Value)"
    r"|.*StoredArrays?"
)
_METHODS = types.FunctionType, property, classmethod, staticmethod
PROTOCOLS = {"__call__", "__enter__", "__getattr__", "__getitem__", "__iter__", "__len__"}


def is_ours(value):
    return str(getattr(value, "__module__", "")).startswith("blobnet.")


def exports_of(module):
    defined = (name for name, value in vars(module).items() if inspect.getmodule(value) is module)
    names = getattr(module, "__all__", None) or [name for name in defined if name[0] != "_"]
    # `__all__` leaves it out, for the sake of Python's own.
    return [*names, "open"] if module is blobnet else names


def is_private(cls):
    return cls.__name__.startswith("_") or cls is BlobMap


def signature_of(function, skip=0):
    """Give the parameters' names, kinds and defaults."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def members_of(cls):
    """Give what the class and its private bases define. An instance's attribute is None."""
    members = {}
    for base in [*filter(is_private, cls.__mro__[:0:-1]), cls]:
        (tree,) = ast.parse(textwrap.dedent(inspect.getsource(base))).body
        for node in ast.walk(tree):
            match node:
                case ast.Attribute(ast.Name("self"), name, ast.Store()):
                    members.setdefault(name, None)
        for node in tree.body:
            match node:
                case ast.FunctionDef(name) | ast.Assign([ast.Name(name)]):
                    members[name] = vars(base)[name]
                case ast.AnnAssign(ast.Name(name)):
                    members[name] = None
    return {n: members[n] for n in sorted(members) if not n.startswith("_") or n in PROTOCOLS}


class Listing:
    def __init__(self):
        self.lines = []
        # By path, each module, class, function and method that is not another's second name.
        self.objects = {}
        self._paths = {}
        self._handed_out = list(ALSO_HANDED_OUT)

    def add(self, path, value):
        if not (callable(value) or inspect.ismodule(value)):
            if is_ours(type(value)):
                self._handed_out.append(type(value))
            self.lines.append(path + constant(value))
        elif (first := self._paths.setdefault(value, path)) != path:
            self.lines.append(f"{path} is {first}")
        elif inspect.ismodule(value):
            self._add_module(path, value)
        elif not inspect.isclass(value):
            self.lines.append(path + self._callable(value))
            self.objects[path] = value
        elif issubclass(value, Message):
            fields = ", ".join(field.name for field in value.DESCRIPTOR.fields)
            self.lines.append(f"message {path}: {fields}")
        else:
            self._add_class(path, value, constructed=not MADE_BY_US.fullmatch(path))

    def add_what_is_handed_out(self):
        for cls in self._handed_out:
            if cls not in self._paths:
                self._paths[cls] = cls.__name__
                self._add_class(cls.__name__, cls, constructed=False)

    def _add_module(self, path, module):
        self.objects[path] = module
        for name in sorted(exports_of(module)):
            self.add(f"{path}.{name}", getattr(module, name))
        self.lines.append("")

    def _add_class(self, path, cls, constructed):
        base = next(base for base in cls.__mro__[1:] if not is_private(base))
        if is_ours(base):
            self._handed_out.append(base)
        self.lines.append(f"class {path}" + ("" if base is object else f"({base.__name__})"))
        self.objects[path] = cls
        if issubclass(cls, enum.Enum):
            self.lines += [f"    {member.name} = {member.value}" for member in cls]
            return
        if issubclass(cls, tuple):
            self.lines.append(f"    unpacks as {', '.join(cls._fields)}")
        elif constructed:
            for maker in filter(is_ours, [cls.__new__, cls.__init__]):
                self.lines.append(f"    __init__{signature_of(maker, skip=1)}")
        for name, member in members_of(cls).items():
            self.lines.append(f"    {self._member(name, member)}")
            if isinstance(member, _METHODS):
                self.objects[f"{path}.{name}"] = member

    def _member(self, name, value):
        if isinstance(value, property):
            self._note_results(value.fget)
            return name
        if isinstance(value, classmethod | staticmethod):
            skip = isinstance(value, classmethod)
            return f"static {name}{self._callable(value.__func__, skip)}"
        if inspect.isfunction(value):
            kind = "abstract " if getattr(value, "__isabstractmethod__", False) else ""
            return kind + name + self._callable(value, skip=1)
        return name + constant(value)

    def _callable(self, function, skip=0):
        if function.__name__ != "__getattr__":
            self._note_results(inspect.unwrap(function))
        return signature_of(function, skip)

    def _note_results(self, function):
        """What a public function returns is public too, whether or not it can be imported."""
        for word in re.findall(r"\w+", str(function.__annotations__.get("return"))):
            found = function.__globals__.get(word)
            if inspect.isclass(found) and is_ours(found) and not issubclass(found, Message):
                self._handed_out.append(found)


def constant(value):
    return f" = {value!r}" if isinstance(value, int | float | str | tuple) else ""


def commands():
    for name, command in sorted(typer.main.get_group(_app()).commands.items()):
        yield f"$ blobnet {name}"
        for parameter in command.params:
            if parameter.param_type_name == "argument":
                usage = parameter.name.upper()
            else:
                usage = ", ".join([*parameter.opts, *parameter.secondary_opts])
                usage += "" if parameter.is_flag else " VALUE"
            usage += "..." if parameter.multiple or parameter.nargs == -1 else ""
            usage += " (required)" if parameter.required else constant(parameter.default)
            yield f"    {usage}"


def names_in_source(module):
    for node in ast.parse(importlib.util.find_spec(module).loader.get_source(module)).body:
        match node:
            case ast.Assign([ast.Name("__all__")], names):
                yield from (f"{module}.{name}" for name in ast.literal_eval(names))


def survey():
    found = Listing()
    found.add("blobnet", blobnet)
    found.add("blobnet.db", db)
    found.add("blobnet.nn", nn)
    # Its tests may grow, so only the name is pinned.
    found.lines += [f"class blobnet.db.contract.{DriverContract.__name__}", ""]
    # These cannot be imported without other libraries.
    for trainer in ("lightning", "onnx", "transformers"):
        found.lines += [*names_in_source(f"blobnet.{trainer}"), ""]
    for name in sorted(_aliases.SHORT_NAMES):
        found.add(f"blobnet.{name}", getattr(blobnet, name))
    found.lines.append("# Handed to users, but not importable by these names")
    found.add_what_is_handed_out()
    return found


def listing():
    return "\n".join([*survey().lines, "", *commands(), ""])


def public_objects():
    """Give all that has a docstring of its own. This imports Lightning, ONNX and transformers."""
    found = survey()
    for name in ("lightning", "onnx", "transformers"):
        found.objects[f"blobnet.{name}"] = module = getattr(blobnet, name)
        found.objects |= {f"blobnet.{name}.{x}": getattr(module, x) for x in module.__all__}
    return found.objects | {"blobnet.db.contract.DriverContract": DriverContract}


def function_of(value):
    """Give the function behind a method or a property."""
    return getattr(value, "fget", None) or getattr(value, "__func__", value)


def parameters_of(path, value):
    """Give what a caller passes, or None if it is not for users to call."""
    if inspect.ismodule(value) or isinstance(value, property):
        return None
    if inspect.isclass(value):
        makers = [x for x in (value.__init__, value.__new__) if is_ours(x)]
        is_constructed = path.startswith("blobnet.") and not MADE_BY_US.fullmatch(path)
        if not (makers and is_constructed) or issubclass(value, enum.Enum):
            return None
        value = makers[0]
    parameters = inspect.signature(function_of(value)).parameters.values()
    return [x.replace(annotation=x.empty) for x in parameters if x.name not in ("self", "cls")]
