"""An exception of any class as data, and back. Making one imports nothing and runs no code of its class."""

from __future__ import annotations

import contextlib
import copyreg
from collections.abc import Sequence
from types import FunctionType
from typing import Any

from jido_actors._wire.codec._faults import Refusal, Unavailable, require
from jido_actors._wire.codec._format import Column, Parts, Tag
from jido_actors._wire.codec._names import bases, loaded_class, namespace, reference, shown
from jido_actors._wire.codec._protocols import Reading, Writing
from jido_actors._wire.codec._tracebacks import MAX_TRACEBACK, traceback_text
from jido_actors.errors._base import WorkerTraceback, builtin_base, exception_makers, set_cause

Data = dict[str, Any]  # "classes", nearest first; "args"; "attributes".

# What built-in exceptions keep outside `__dict__`, and may have been given by keyword or set afterwards.
_BUILTIN_FIELDS = frozenset(
    {"name", "path", "errno", "strerror", "filename", "filename2", "reason"}
    | {"lineno", "offset", "text", "end_lineno", "end_offset"}
)
_LOSE_FIELDS = AttributeError, NameError, SyntaxError, UnicodeError  # Pickle keeps only their `args`.
_ARGS = vars(BaseException)["args"]
_TBLIB = "tblib.pickling_support"  # dask has it register a pickler for every class of exception.
_LINKS = "__traceback__", "__context__", "__cause__", "__suppress_context__"  # The third sets the fourth.
_MAX_COLUMN = 1 << 24


def exception_data(exception: BaseException) -> Data:
    """Its values are as they were, so some may be unable to cross."""
    classes = [reference(base) for base in bases(type(exception)) if issubclass(base, Exception)]
    return {"classes": classes, "args": _arguments(exception), "attributes": _attributes(exception)}


def _arguments(exception: BaseException) -> list[Any]:
    """For an `OSError` these hold the file's name, which its `args` do not."""
    return _group_arguments(exception) or list(builtin_base(type(exception)).__reduce__(exception)[1])


def _group_arguments(exception: BaseException) -> list[Any] | None:
    """What makes this exception, if it is a group whose class has put something else in `args`."""
    if BaseExceptionGroup not in bases(type(exception)):
        return None
    message, members = (
        vars(BaseExceptionGroup)[name].__get__(exception) for name in ("message", "exceptions")
    )
    match _ARGS.__get__(exception):
        case (first, [*given]) if first is message and [*map(id, given)] == [*map(id, members)]:
            return None
    return [message, list(members)]


def _attributes(exception: BaseException) -> dict[str, Any]:
    attributes = {name: value for name, value in vars(exception).items() if _is_attribute(name)}
    for base in bases(type(exception)):
        for name, member in namespace(base).items():
            if _is_slot(base, name, member):
                with contextlib.suppress(AttributeError):  # It is empty. A built-in one is then `None`.
                    if (value := member.__get__(exception)) is not None or base.__module__ != "builtins":
                        attributes[name] = value
    if _group_arguments(exception):
        attributes["args"] = _ARGS.__get__(exception)
    return attributes


def checked_data(data: Any, *, builtin_only: bool) -> Data:
    """What another process sent, with the classes left out that may not be made of it."""
    shape = {"classes": list, "args": list, "attributes": dict}
    require(type(data) is dict and {key: type(data[key]) for key in data} == shape, "not an exception")
    classes = [each[:3] for each in data["classes"] if shown(each)]
    if builtin_only:
        classes = [[module, name, None] for module, name, _ in classes if module == "builtins"]
    return {**data, "classes": classes}


def exception_from(data: Data, message: str) -> Exception | None:
    """Of the nearest class that is loaded and can be made. A base with no arguments gets `message`."""
    for place, candidate in enumerate(data["classes"]):
        cls = loaded_class(candidate)
        if cls is None or Exception not in bases(cls):
            continue
        try:
            exception = _bare(cls, builtin_base(cls), data["args"] or ([message] if place else []))
            for name, value in data["attributes"].items():
                _set(exception, name, value)
            _check_positions(exception)
        except Exception:  # Its class is written in C, or is particular about its arguments.
            continue
        return exception
    return None


def _bare(cls: type, base: Any, args: Sequence[Any]) -> Exception:
    exception: Exception = base.__new__(cls, *args)
    try:
        base.__init__(exception, *args)
    except Exception:  # The class's own `__init__` never called this one.
        if base is cls:
            raise
        BaseException.__init__(exception, *args)
    return exception


def _check_positions(exception: Exception) -> None:
    """Python trusts these when it shows the exception."""
    if isinstance(exception, UnicodeDecodeError | UnicodeEncodeError | UnicodeTranslateError):
        # Before 3.12.7, `str()` reads the memory at `start`, wherever that is.
        require(vars(builtin_base(type(exception)))["start"].__get__(exception) >= 0, "a negative position")
    elif isinstance(exception, SyntaxError):
        # A traceback draws a caret for each column between the two.
        columns = [vars(SyntaxError)[name].__get__(exception) for name in ("offset", "end_offset")]
        require(all(each is None or -1 <= each <= _MAX_COLUMN for each in columns), "too far a column")


def _is_mispickled(cls: type) -> bool:
    """Whether pickle would lose a field, or hand `args` to an `__init__` written for other arguments."""
    if BaseException not in bases(cls) or _is_in_python(cls, "__reduce__", "__reduce_ex__"):
        return False
    return _is_in_python(cls, "__init__") or issubclass(cls, _LOSE_FIELDS)


def reduce_exception(exception: BaseException) -> Any:
    """For pickle, in either direction. A pickler that the application has registered keeps its say."""
    cls = type(exception)
    registered = copyreg.dispatch_table.get(cls)
    if getattr(registered, "__module__", None) == _TBLIB:
        return _with_links(exception)
    return _by_fields(exception) if registered is None and _is_mispickled(cls) else NotImplemented


def _with_links(exception: BaseException) -> Any:
    """What tblib's pickler is there to add. By itself, it loses fields that are kept outside `__dict__`."""
    reduction = _by_fields(exception) if _is_mispickled(type(exception)) else NotImplemented
    if reduction is NotImplemented:
        reduction = exception.__reduce_ex__(5)
    if isinstance(reduction, str):
        return reduction
    make, args, state, items, pairs, set_state = (*reduction, None, None, None, None)[:6]
    links = [vars(BaseException)[name].__get__(exception) for name in _LINKS]
    return make, args, (state, set_state, links), items, pairs, _restore_with_links


def _restore_with_links(exception: BaseException, parts: tuple[Any, Any, list[Any]]) -> None:
    state, set_state, links = parts
    if state is not None:
        (set_state or type(exception).__setstate__)(exception, state)
    for name, link in zip(_LINKS, links, strict=True):
        vars(BaseException)[name].__set__(exception, link)


def _by_fields(exception: BaseException) -> Any:
    cls = type(exception)
    reduction: Any = exception.__reduce__()
    make, args, *state = reduction
    if make is not cls:  # A base that is written in C has a way of its own.
        return NotImplemented
    fields = {name: value for name, value in _attributes(exception).items() if name not in vars(exception)}
    if not _has_own_setstate(cls):
        state = [vars(exception)]
    return _without_init, (cls, _group_arguments(exception) or args), (fields, *state), None, None, _restore


def _has_own_setstate(cls: type) -> bool:
    return any("__setstate__" in namespace(base) for base in bases(cls) if base.__module__ != "builtins")


def _is_in_python(cls: type, *methods: str) -> bool:
    return any(type(getattr(cls, name)) is FunctionType for name in methods)


def _without_init(cls: type, args: Sequence[Any]) -> BaseException:
    """A pickle is trusted, so the base that makes it may be an extension's."""
    base: Any = cls
    while _is_in_python(base, "__new__", "__init__"):
        base = base.__base__
    return _bare(cls, base, args)


def _restore(exception: Exception, parts: tuple[Any, ...]) -> None:
    """A class's own `__setstate__` gets just what pickle would give it, since it may expect no more."""
    fields, *state = parts
    for name, value in fields.items():
        _set(exception, name, value)
    if not _has_own_setstate(type(exception)):
        vars(exception).update(*state)
    elif any(state):
        exception.__setstate__(*state)


def split_exceptions(writer: Writing, column: Column) -> Parts:
    """As values in their own right, which arrive whole or not at all."""
    rows = list(map(exception_data, column))
    if any(type(exception_from(data, "")) is not type(column[0]) for data in rows):
        raise Refusal("it cannot be made again from its arguments", "Use str() of it, or raise it")
    columns = [[data[key] for data in rows] for key in ("classes", "args", "attributes")]
    # Inside an error, that error's own traceback tells the story.
    columns.append([traceback_text(each) if writer.trail is None else "" for each in column])
    return Tag.EXCEPTION, (), columns, ("", ".args", ".__dict__", "")


def build_exceptions(reader: Reading, columns: list[Column]) -> Column:
    return [_exception(reader, *row) for row in zip(*columns, strict=True)]


def _exception(reader: Reading, classes: Any, args: Any, attributes: Any, traceback: Any) -> Exception:
    is_sandboxed = reader.unknown == "refuse"
    data = checked_data(
        {"classes": classes, "args": args, "attributes": attributes}, builtin_only=is_sandboxed
    )
    name = shown(classes[0])
    exception = exception_from(data, name)
    if exception is None:
        raise Unavailable(name, "its arguments do not make an exception")
    if not is_sandboxed and type(exception) is not loaded_class(classes[0]):
        reader.do_without(name, "this process has not loaded that class. Import it first")
    require(type(traceback) is str, "a traceback is not text")
    if traceback:
        set_cause(exception, WorkerTraceback(traceback[:MAX_TRACEBACK]))
    return exception


class _Slotted:
    __slots__ = ("slot",)


_SLOT = type(vars(_Slotted)["slot"])


def _is_slot(owner: type, name: str, member: object) -> bool:
    is_builtin_field = name in _BUILTIN_FIELDS and owner.__module__ == "builtins"
    return type(member) is _SLOT and (is_builtin_field or "__slots__" in namespace(owner))


def _is_attribute(name: object) -> bool:
    return type(name) is str and (name == "__notes__" or name[:2] != "__")


def _set(exception: Exception, name: Any, value: Any) -> None:
    """Data may not hide a method."""
    if not _is_attribute(name) or (name == "__notes__" and not _are_notes(value)):
        return
    owner = next((base for base in bases(type(exception)) if name in namespace(base)), object)
    member = namespace(owner).get(name)
    if member is not None and (_is_slot(owner, name, member) or (member is _ARGS and type(value) is tuple)):
        member.__set__(exception, value)
    elif not callable(member):
        vars(exception)[name] = value


def _are_notes(value: Any) -> bool:
    return type(value) is list and set(map(type, value)) <= {str}


exception_makers.append(exception_from)
