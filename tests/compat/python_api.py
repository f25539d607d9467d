"""Lists a package's public names from its source, so that it needs neither torch nor a build."""

import ast

BUILT_BY_USERS = {"Node", "Quantized"}  # the package alone makes the other classes' objects
CALLED_BY_PYTHON = {"__array_ufunc__", "__contains__", "__exit__", "__getitem__", "__matmul__"}


def find(path, name):
    """The file and the statement that define a name, through any relative imports."""
    for statement in ast.parse(path.read_text()).body:
        if getattr(statement, "name", None) == name or name in targets(statement):
            return path, statement
        if isinstance(statement, ast.ImportFrom) and statement.level and statement.module:
            for alias in statement.names:
                if (alias.asname or alias.name) == name:
                    module = path.parents[statement.level - 1] / statement.module.replace(".", "/")
                    return find(module.with_suffix(".py"), alias.name)
    return None


def targets(statement):
    nodes = getattr(statement, "targets", None) or [getattr(statement, "target", None)]
    return [node.id for node in nodes if isinstance(node, ast.Name)]


def parameters(function):
    """As Python writes them, without the types."""
    for node in ast.walk(function.args):
        if isinstance(node, ast.arg):
            node.annotation = None
    return ast.unparse(function.args)


def decorators(statement):
    return " ".join(ast.unparse(each) for each in statement.decorator_list)


def function_of(path, statement):
    """A def, or the one that `name = module.function` binds. None for any other statement."""
    value = getattr(statement, "value", None)
    if isinstance(value, ast.Attribute):
        module = path.with_name(f"{ast.unparse(value.value)}.py")
        found = module.exists() and find(module, value.attr)
        statement = found and found[1]
    return statement if isinstance(statement, ast.FunctionDef) else None


def members(path, definition):
    """Each is its parameters, or None for an attribute."""
    found = {}
    for base in definition.bases:
        inherited = find(path, ast.unparse(base))
        found |= members(*inherited) if inherited else {}
        if not inherited or inherited[1].name.endswith("Error"):
            found[f"is a {ast.unparse(base)}"] = None
    for node in ast.walk(definition):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            found |= {node.attr: None} if ast.unparse(node.value) == "self" else {}
    for statement in definition.body:
        found |= dict.fromkeys(targets(statement))
        if function := function_of(path, statement):
            (name,) = targets(statement) or [function.name]
            is_attribute = any(word in decorators(function) for word in ("property", "setter"))
            no_call = is_attribute or name in CALLED_BY_PYTHON
            found[name] = None if no_call else parameters(function)
    if "dataclass" in decorators(definition):
        fields = [each for each in definition.body if isinstance(each, ast.AnnAssign)]
        found["__init__"] = ", ".join(
            each.target.id + (f"={ast.unparse(each.value)}" if each.value else "")
            for each in fields
        )
    return found


def is_public(owner, member):
    if member == "__init__":
        return owner in BUILT_BY_USERS
    inner = ("__slots__", "__post_init__", "__repr__", "__reduce__", "__del__")
    return member not in inner and (not member.startswith("_") or member.endswith("__"))


def public(package, prefix):
    """Maps each dotted name to its parameters, or to None if programs give it none."""
    start, found = package / "__init__.py", {}
    for name in ast.literal_eval(find(start, "__all__")[1].value):
        path, definition = find(start, name)
        is_function = isinstance(definition, ast.FunctionDef)
        found[f"{prefix}.{name}"] = parameters(definition) if is_function else None
        if isinstance(definition, ast.ClassDef):
            for member, signature in members(path, definition).items():
                found |= {f"{prefix}.{name}.{member}": signature} if is_public(name, member) else {}
    return found


def split(signature):
    """The names by place, those that a keyword can give, the defaults, and the stars."""
    args = ast.parse(f"def f({signature}): pass").body[0].args
    placed = [each.arg for each in args.posonlyargs + args.args]
    keywords = [each.arg for each in args.kwonlyargs]
    values = [None] * (len(placed) - len(args.defaults)) + args.defaults + args.kw_defaults
    defaults = {n: v and ast.unparse(v) for n, v in zip(placed + keywords, values, strict=True)}
    stars = {star for star in ("vararg", "kwarg") if getattr(args, star)}
    return placed, {each.arg for each in args.args + args.kwonlyargs}, defaults, stars


def takes_every_call(old, new):
    """Whether each call that suited the old parameters means the same to the new."""
    if old is None or new is None:
        return old == new
    old_placed, old_named, old_defaults, old_stars = split(old)
    placed, named, defaults, stars = split(new)
    return (
        (placed if "vararg" in old_stars else placed[: len(old_placed)]) == old_placed
        and old_named <= named
        and old_stars <= stars
        and all(value in (None, defaults[name]) for name, value in old_defaults.items())
        and all(value or name in old_defaults for name, value in defaults.items())
    )
