"""Lists what users' programs and files rely on: names, arguments, flags and recording tags."""

import importlib
import inspect

import click
import msgspec

from lagproof.cli.commands import lagproof
from lagproof.recording.facts import fact_types

PACKAGES = ("", ".apiserver", ".drain", ".kube", ".runtime", ".testing")


def surface():
    return sorted({*_python_names(), *_flags(), *_recording_fields()})


def _python_names():
    for package in PACKAGES:
        module = importlib.import_module(f"lagproof{package}")
        for name in module.__all__:
            yield from _describe(f"{module.__name__}.{name}", getattr(module, name))


def _describe(name, value):
    yield name
    if inspect.isclass(value):
        if value.__module__.startswith("lagproof"):
            yield from _arguments(name, value)
            ours = [base for base in value.__mro__ if base.__module__.startswith("lagproof")]
            for member in {key for base in ours for key in vars(base) if key[0] != "_"}:
                yield from _describe(f"{name}.{member}", inspect.getattr_static(value, member))
    elif inspect.isfunction(function := getattr(value, "__func__", value)):
        yield from _arguments(name, function)


def _arguments(name, function):
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # An exception with no arguments of its own.
        return
    for position, each in enumerate(parameters):
        if each.name in ("self", "cls"):
            continue
        if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY):
            yield f"{name}({each.name}=)"
        if each.kind is each.POSITIONAL_OR_KEYWORD:
            yield f"{name}({each.name} at {position})"


def _flags():
    context = click.Context(lagproof)
    for name in lagproof.list_commands(context):
        for option in lagproof.get_command(context, name).params:
            if isinstance(option, click.Option):
                for flag in option.opts:
                    yield f"lagproof {name} {flag}"
                    for choice in getattr(option.type, "choices", ()):
                        yield f"lagproof {name} {flag} {choice}"


def _recording_fields():
    for fact in fact_types():
        yield from _fields(f"fact {fact.__struct_config__.tag}", msgspec.inspect.type_info(fact))


def _fields(name, kind):
    yield name
    for value in getattr(kind, "values", ()):
        yield f"{name}={value}"
    for field in getattr(kind, "fields", ()):
        yield from _fields(f"{name}.{field.encode_name}", field.type)
    for inner in (*getattr(kind, "types", ()), getattr(kind, "item_type", None)):
        if inner is not None:
            yield from _fields(name, inner)
