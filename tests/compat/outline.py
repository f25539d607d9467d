"""An outline is a JSON value in which what varies is replaced by its type, such as "<int>"."""

TYPES = {"<bool>": (bool,), "<int>": (int,), "<number>": (float, int), "<str>": (str,)}


def outline(value, exact=()):
    """Keeps the values of the keys in `exact`. Elements with the same outline count once."""
    if isinstance(value, dict):
        return {key: each if key in exact else outline(each, exact) for key, each in value.items()}
    if isinstance(value, list):
        outlines = [outline(each, exact) for each in value]
        return [each for at, each in enumerate(outlines) if each not in outlines[:at]]
    return next((name for name, types in TYPES.items() if type(value) is types[0]), None)


def breaks(promised, actual, path=""):
    """Says how `actual` falls short of an outline. It may have more keys, and more objects."""
    if isinstance(promised, dict) and isinstance(actual, dict):
        return [
            fault
            for key, each in promised.items()
            for fault in (
                breaks(each, actual[key], f"{path}.{key}")
                if key in actual
                else [f"{path}.{key} is gone"]
            )
        ]
    if isinstance(promised, list) and isinstance(actual, list) and is_collection(promised):
        return [
            fault
            for each in promised
            for fault in min(
                (breaks(each, other, f"{path}[]") for other in actual),
                key=len,
                default=[f"{path} is empty"],
            )
        ]
    if isinstance(promised, str) and promised in TYPES:
        kept = type(actual) in TYPES[promised]
    else:
        kept = promised == actual and type(promised) is type(actual)
    return [] if kept else [f"{path} was {promised!r}, and is {actual!r}"]


def is_collection(promised):
    """Unlike a list of numbers, such as a shape, it has no order and may grow."""
    return not any(type(each) is int for each in promised)
