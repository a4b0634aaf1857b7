"""One pass over a pydantic core schema, after which a check loses nothing.

| Node | What is added |
|---|---|
| A number, a time | A guard against lost digits, from `digits` |
| A collection | A wrapper that keeps its type and counts its items, from `collection_checks` |
| A set of instances, in a result | A note of what each member was made from, for a sandbox, from `sources` |
| A model, a dataclass | A guard against unknown keys, unless the class says what to do with them |
| A model with an `__init__` | A stand-in for the class, from `own_init` |
| `Json[...]` | A guard against repeated keys in the text, and numbers that a float cannot hold |
| A `TypedDict` | Unknown keys are kept, on the same terms, but refused from a sandbox |

The user's validators and constraints stay where they are, so each runs once and its result stands.
"""

from __future__ import annotations

import enum
import functools
import itertools
from collections import abc, defaultdict
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from pydantic_core import SchemaValidator, ValidationError

from jido_actors._action.annotations import classes_named
from jido_actors._action.collection_checks import KINDS, CollectionCheck, marked_key, with_unmarked_keys
from jido_actors._action.digits import GUARDS, for_json
from jido_actors._action.exact_types import Node
from jido_actors._action.hints import signature_of
from jido_actors._action.numeral import exact_number
from jido_actors._action.own_init import Validate, stand_in_for
from jido_actors._action.sources import check_member

# Where a node keeps other nodes. Its other keys may hold the user's data, such as a default.
_CHILDREN = frozenset(
    {"schema", "items_schema", "keys_schema", "values_schema", "extras_schema", "fields", "definitions"}
    | {"choices", "steps", "lax_schema", "strict_schema", "python_schema", "arguments_schema"}
    | {"json_schema", "extras_keys_schema"}
)
_SETS = ("set", "frozenset")
_BY_NAME = ("fields", "choices")
_NORMALISERS = ("to_lower", "to_upper", "strip_whitespace")
# In a union, these take a JSON string, array or object at the first try, but not Python's.
_GUARDED_TEXT = frozenset({"date", "datetime", "time", "timedelta", "complex"})
_NOT_IN_JSON = _GUARDED_TEXT | {"bytes", "decimal", "uuid", "url", "multi-host-url", "enum", "json-or-python"}
_NOT_IN_JSON |= {"tuple", "set", "frozenset", "dataclass"}
_SEQUENCE_VALIDATOR = "pydantic._internal._validators.sequence_validator"
_suffixes = itertools.count()


class Use(enum.Enum):
    ARGUMENT = "The checked value stays in this process."
    RESULT = "It must cross the codec."
    PLAIN_DATA = "It has left a sandbox, where an instance of a subclass became a dict with more keys."


class _Scope(NamedTuple):
    """Where a node stands."""

    use: Use
    definitions: list[Node]
    config: Any
    annotation: Any  # The innermost class with fields, or else the whole annotation.
    field: str | None = None
    in_model: bool = False
    in_strict_json: bool = False  # A wrapper would hand it Python's values, which a strict node refuses.
    guarded_as_text: frozenset[str] = frozenset()  # The kinds whose guards have read the whole JSON text.
    ref_suffix: str = ""  # That of the definitions which the `Json[...]` has to itself.

    def at(self, field: str) -> _Scope:
        return self._replace(field=field)


def lossless_validator(schema: Any, annotation: Any, use: Use) -> SchemaValidator:
    rewritten = _rewritten(schema, _Scope(use, schema.get("definitions", []), None, annotation))
    # Otherwise pydantic takes each model's own validator, and passes over what was added inside the model.
    return SchemaValidator(rewritten, _use_prebuilt=False)


def _rewritten(node: Node, scope: _Scope) -> Node:
    kind = node.get("type", "")
    if kind == "json":
        return _json(node, scope)
    if kind == "definition-ref":
        return node | {"schema_ref": node["schema_ref"] + scope.ref_suffix}
    if kind in GUARDS and kind not in scope.guarded_as_text:
        is_strict = node.get("strict", (scope.config or {}).get("strict"))
        converts = kind == "float" or not is_strict  # Even a strict float takes an int.
        return _around(node, "function-before", GUARDS[kind]) if converts else node
    if kind == "function-wrap" and _name(node) == _SEQUENCE_VALIDATOR and not scope.in_strict_json:
        check = _collection_check(node["schema"], scope, lambda: abc.Sequence)
        return _around(_with_children(node["schema"], scope), "function-wrap", check.check_sequence)
    if "cls" in node:
        cls, config = node["cls"], node.get("config", scope.config)
        in_model = scope.in_model or hasattr(cls, "__pydantic_serializer__")
        scope = scope._replace(config=config, annotation=cls, field="root", in_model=in_model)
    if scope.in_strict_json and node.get("keys_schema", {}).get("type") == "float":
        # A key in JSON is text, which the guard hands on as Python's.
        node = node | {"keys_schema": node["keys_schema"] | {"strict": False}}
    new = _with_children(node, scope)
    if node.get("custom_init"):
        new = _with_own_init(new, scope.use)
    if kind == "typed-dict" and not _says_what_to_do_with_extras(node):
        # Untrusted code must not add keys: in a workflow, they would change the state.
        new["extra_behavior"] = "forbid" if scope.use is Use.PLAIN_DATA else "allow"
    if scope.in_strict_json:
        if kind in ("model", "dataclass") and "config" in new and _key_guard(node):
            new["config"] = new["config"] | {"extra_fields_behavior": "forbid"}
        if _converts_keys(node, scope):
            return _counted_keys(new)
        return _counted_set(new, _collection_check(node, scope, lambda: set)) if kind in _SETS else new
    if kind in KINDS:
        check = _collection_check(node, scope, functools.partial(_declared_class, node, scope))
        if kind in _SETS and scope.use is not Use.ARGUMENT and _has_classes(node, scope):
            new["items_schema"] = _around(new["items_schema"], "function-wrap", check_member)
        return _around(new, "function-wrap", check.check)
    match kind:
        case "generator" if abc.Generator not in classes_named(scope.annotation, scope.field):
            return _iterable(node, new, scope)
        case "named-tuple":
            return _keeping_subclass(new, node["cls"], scope)
        case "function-wrap" if _name(node) == "pydantic._internal._validators.defaultdict_validator":
            return _keeping_subclass(new, defaultdict, scope)
        case "union":
            new["choices"] = [
                each if isinstance(each, tuple) else (each, _label(old, scope))
                for old, each in zip(node["choices"], new["choices"], strict=True)
            ]
            if {"float", "decimal"} <= {each["type"] for each in node["choices"] if type(each) is dict}:
                return _around(new, "function-before", exact_number)  # Or a typed number would be a float.
        case "model" | "dataclass" if scope.use is not Use.PLAIN_DATA and (guard := _key_guard(node)):
            return _around(new, "function-before", guard)
    return new


def _json(node: Node, scope: _Scope) -> Node:
    """A union tries its choices strictly first, so it too must get JSON's own values."""
    unions = [each for each in _reached(node, scope) if each.get("type") == "union"]
    chosen = {each.get("type", "") for union in unions for each in _reached(union, scope)} & _NOT_IN_JSON
    is_strict = bool(chosen or (scope.config or {}).get("strict")) or _has_strict(node)
    inside = scope._replace(in_strict_json=is_strict, guarded_as_text=_GUARDED_TEXT & chosen)
    guard = functools.partial(for_json, kinds=inside.guarded_as_text)
    if not chosen or scope.ref_suffix:
        return _around(_with_children(node, inside), "function-before", guard)
    # The definitions that others use have wrappers, so it gets its own.
    inside = inside._replace(ref_suffix=f":json{next(_suffixes)}")
    refs = {each.get("schema_ref") for each in _reached(node, scope)}
    used = [
        each | {"ref": each["ref"] + inside.ref_suffix} for each in scope.definitions if each["ref"] in refs
    ]
    new = _with_children(node, inside)
    own = [_rewritten(each, inside) for each in used]
    new["schema"] = {"type": "definitions", "schema": new["schema"], "definitions": own}
    return _around(new, "function-before", guard)


def _reached(node: Node, scope: _Scope) -> list[Node]:
    """It, all that are below it, and the definitions that those refer to."""
    found, unmet = list(_nodes(node)), {each["ref"]: each for each in scope.definitions}
    for each in found:  # It grows.
        if each.get("schema_ref") in unmet:
            found += _nodes(unmet.pop(each["schema_ref"]))
    return found


def _has_classes(node: Node, scope: _Scope) -> bool:
    return any("cls" in each for each in _reached(node, scope))


def _counted_set(node: Node, check: CollectionCheck) -> Node:
    """With no wrapper before the items: they are read as a tuple, and the set is made afterwards."""
    anything = {"type": "any"}
    items = {"type": "tuple", "items_schema": [node.get("items_schema", anything)], "variadic_item_index": 0}
    make = SchemaValidator(node | {"items_schema": anything, "strict": False}).validate_python
    return _taking_ref(_around(items, "function-after", lambda read: check.check(read, make)), node)


def _converts_keys(node: Node, scope: _Scope) -> bool:
    keys = node.get("keys_schema")
    return keys is not None and (keys["type"] not in ("any", "str") or _normalises(keys, scope.config))


def _counted_keys(node: Node) -> Node:
    """With no wrapper before the items: keys are kept apart by a mark until they have been counted."""
    keys = _around(node["keys_schema"], "function-after", marked_key)
    return _around(node | {"keys_schema": keys}, "function-after", with_unmarked_keys)


def _nodes(node: Node) -> Iterator[Node]:
    """It and all that are below it."""
    yield node
    for key in _CHILDREN.intersection(node):
        child = node[key]
        members = child if isinstance(child, list) else child.values() if key in _BY_NAME else [child]
        for member in members:
            inner = member[0] if isinstance(member, tuple) else member
            yield from _nodes(inner) if isinstance(inner, dict) else ()


def _with_own_init(node: Node, use: Use) -> Node:
    cls = node["cls"]
    new = node | {"cls": stand_in_for(cls, functools.partial(_check_for_init, use))}
    if node.get("config", {}).get("revalidate_instances") != "subclass-instances":
        return new
    # Beside the stand-in, pydantic takes every instance for that of a subclass.
    return _around(new, "function-wrap", lambda value, check: value if type(value) is cls else check(value))


def _check_for_init(use: Use, model: Any) -> Validate:
    model.model_rebuild(_parent_namespace_depth=0)  # It does nothing to a finished one.
    validate = lossless_validator(model.__pydantic_core_schema__, model, use).validate_python
    return functools.partial(validate, strict=False, by_name=True) if use is Use.PLAIN_DATA else validate


def _has_strict(part: Any) -> bool:
    """Whether a part of a schema has a strict node, or refers to a definition, which may be one."""
    if isinstance(part, list | tuple):
        return any(map(_has_strict, part))
    if not isinstance(part, dict):
        return False
    return part.get("strict") is True or "schema_ref" in part or any(map(_has_strict, part.values()))


def _with_children(node: Node, scope: _Scope) -> Node:
    new = dict(node)
    for key in _CHILDREN.intersection(node):
        child = node[key]
        if isinstance(child, list):
            new[key] = [_member(each, scope) for each in child]
        elif key == "fields":
            new[key] = {name: _rewritten(each, scope.at(name)) for name, each in child.items()}
        elif key == "choices":
            new[key] = {tag: _member(each, scope) for tag, each in child.items()}
        else:
            new[key] = _rewritten(child, scope)
    return new


def _member(member: Any, scope: _Scope) -> Any:
    if isinstance(member, tuple):  # A union's choice, and its label.
        return _rewritten(member[0], scope), member[1]
    if not isinstance(member, dict):  # A field's name.
        return member
    return _rewritten(member, scope.at(member["name"]) if "name" in member else scope)


def _around(node: Node, kind: str, function: Callable[..., Any]) -> Node:
    inner = dict(node)
    outer = {"type": kind, "function": {"type": "no-info", "function": function}, "schema": inner}
    return _taking_ref(outer, inner)


def _taking_ref(outer: Node, inner: Node) -> Node:
    """What refers to the inner node must reach it through the outer one."""
    return outer | {"ref": inner.pop("ref")} if "ref" in inner else outer


def _name(node: Node) -> str:
    function = node["function"]["function"]
    function = getattr(function, "func", function)
    return f"{getattr(function, '__module__', '')}.{getattr(function, '__name__', '')}"


def _label(choice: Node, scope: _Scope) -> str:
    """An error's `loc` names a union's choice. It should say `int`, and not name the guard."""
    return SchemaValidator({"type": "definitions", "schema": choice, "definitions": scope.definitions}).title


def _declared_class(node: Node, scope: _Scope) -> type:
    """Of the classes that give this kind of node, the narrowest that the annotation names."""
    plain, wider = KINDS[node["type"]]
    if scope.in_model or not wider:  # A model could not dump a `set` where it expects a `frozenset`.
        return plain
    named = classes_named(scope.annotation, scope.field)
    is_mapping = plain is dict and node.get("strict") is False  # So pydantic marks an abstract one.
    return next((cls for cls in (wider if is_mapping else (plain, *wider)) if cls in named), plain)


def _collection_check(node: Node, scope: _Scope, declared: Callable[[], type]) -> CollectionCheck:
    plain = KINDS[node["type"]][0]
    if plain in (set, frozenset):
        may_shrink = any(_omits(each) or _normalises(each, scope.config) for each in _item_nodes(node))
    else:
        may_shrink = not issubclass(plain, dict) or any(map(_omits, _item_nodes(node)))
    return CollectionCheck(node, scope.config, plain, declared, may_shrink, scope.use is not Use.ARGUMENT)


def _keeping_subclass(new: Node, cls: type, scope: _Scope) -> Node:
    check = CollectionCheck(new, scope.config, cls, lambda: cls, True, scope.use is not Use.ARGUMENT)
    return _around(new, "function-wrap", check.check)


def _item_nodes(node: Node) -> Iterator[Node]:
    """The nodes of a collection's items, each followed by those that it wraps."""
    for key in ("items_schema", "keys_schema", "values_schema"):
        inner = node.get(key)
        while inner is not None:
            yield inner
            inner = None if "cls" in inner else inner.get("schema")


def _omits(node: Node) -> bool:
    return node.get("on_error") == "omit"


def _normalises(node: Node, config: Any) -> bool:
    if node["type"] == "str":
        return any(node.get(name, (config or {}).get(f"str_{name}")) for name in _NORMALISERS)
    return node["type"].startswith("function-") and not _name(node).startswith("pydantic.")


def _iterable(node: Node, new: Node, scope: _Scope) -> Node:
    """Two steps, of which one acts: a collection is checked now, and anything else as it is read."""
    as_list = {"type": "list", "items_schema": {"type": "any"}}
    as_list |= {key: node[key] for key in ("items_schema", "min_length", "max_length") if key in node}
    check = _collection_check(as_list, scope, lambda: abc.Iterable)
    chain = _taking_ref({"type": "chain"}, new)
    items = new.get("items_schema", as_list["items_schema"])
    now = _around(as_list | {"items_schema": items}, "function-wrap", check.check_iterable)
    return chain | {"steps": [now, _around(new, "function-wrap", check.check_lazily)]}


def _says_what_to_do_with_extras(node: Node) -> bool:
    return bool(node.get("config", {}).get("extra_fields_behavior")) or (
        node.get("extra_behavior") in ("allow", "forbid")
    )


def _key_guard(node: Node) -> Callable[[Any], Any] | None:
    """`None` if the class says what to do with unknown keys, or may read them itself."""
    inner = node["schema"]
    while inner["type"] == "function-after":
        inner = inner["schema"]
    if inner["type"] not in ("model-fields", "dataclass-args") or _says_what_to_do_with_extras(node):
        return None
    validators = getattr(getattr(node["cls"], "__pydantic_decorators__", None), "model_validators", {})
    fields = inner["fields"]
    named = fields.items() if isinstance(fields, dict) else [(each["name"], each) for each in fields]
    aliases = {name: field.get("validation_alias", name) for name, field in named}
    if any(each.info.mode != "after" for each in validators.values()) or list in map(type, aliases.values()):
        return None
    config = node.get("config", {})
    known = {each["property_name"] for each in inner.get("computed_fields", ())}  # A dump has these too.
    known.update(_keywords_of(node["cls"].__init__) if node.get("custom_init") else ())
    known.update(aliases if config.get("validate_by_name") else ())
    known.update(aliases.values() if config.get("validate_by_alias", True) else ())

    def refuse_unknown_keys(value: Any) -> Any:
        if (type(value) is dict or isinstance(value, Mapping)) and not known.issuperset(value):
            # Beside its alias, a field's own name is no mistake.
            beside = {name for name, alias in aliases.items() if alias in value}
            unknown = [key for key in value if key not in known and key not in beside]
            if unknown:
                raise _unknown_keys(unknown)
        return value

    return refuse_unknown_keys


def _keywords_of(method: Callable[..., Any]) -> list[str]:
    _, *parameters = signature_of(method).parameters.values()
    return [each.name for each in parameters if each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)]


def _unknown_keys(keys: list[Any]) -> ValidationError:
    return ValidationError.from_exception_data(
        "keys", [{"type": "extra_forbidden", "loc": (str(key),), "input": None} for key in keys]
    )
