"""The comparison of a function's parameters with those that it was released with."""

import inspect


def parameters(function):
    """The name, the kind, and a list with the default if there is one. Its source also runs in kernels."""
    import inspect

    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind.name, [] if p.default is p.empty else [p.default]) for p in found if p.name != "self"]


PARAMETERS_SOURCE = inspect.getsource(parameters)


def changes(present, released):
    """What would break a caller. `released` is written as in a def; new optional parameters are no change."""
    old = parameters(eval(f"lambda {released}: None"))
    names = {name for name, *_ in old}
    positional = sum(kind.startswith("POSITIONAL") for _, kind, _ in old)
    found = [] if [parameter for parameter in present if parameter[0] in names] == old else [f"{old} is now {present}"]
    for position, (name, kind, default) in enumerate(present):
        if name not in names and (position < positional or not (default or kind.startswith("VAR"))):
            found.append(f"{name} is new, and is required or comes before a positional parameter")
    return found
