"""Between a function's typed arguments and the JSON that the broker checks."""

import inspect
import json
from annotationlib import Format
from collections.abc import Callable
from decimal import Decimal
from types import SimpleNamespace
from typing import Annotated, Any, Union, get_args, get_type_hints

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic.fields import FieldInfo
from pydantic_core import to_jsonable_python

from broker.core.arguments import shown
from broker.core.policy import Tool
from broker.core.reasons import Reason, Refusal
from broker.gate.errors import Denied, ToolFailed
from broker.gate.values import plain_json

_ANY: TypeAdapter[Any] = TypeAdapter(Any)


class _DoesNotFit(Denied, ToolFailed):
    """The checked arguments, which an approver may have edited, do not suit the function. It has not run."""


class TypedSignature:
    def __init__(self, fn: Callable[..., Any]) -> None:
        parameters = list(inspect.signature(fn, annotation_format=Format.FORWARDREF).parameters.values())
        if any(parameter.kind in (parameter.VAR_POSITIONAL, parameter.POSITIONAL_ONLY) for parameter in parameters):
            raise TypeError("a tool's arguments need names: it cannot take *args or positional-only parameters")
        self.owners = int(bool(parameters) and parameters[0].name in ("self", "cls"))
        self._signature = inspect.Signature(parameters[self.owners :])
        self._named = {each.name: each for each in parameters[self.owners :] if each.kind is not each.VAR_KEYWORD}
        self._adapters: dict[str, TypeAdapter[Any]] = {
            name: TypeAdapter(_hint(fn, each)) for name, each in self._named.items()
        }

    def to_json(self, positional: tuple[Any, ...], named: dict[str, Any], tool: Tool | None) -> dict[str, Any]:
        """Validated, with the function's defaults filled in so that they are checked too. Raises Refusal."""
        try:
            bound = self._signature.bind_partial(*positional, **named)
        except TypeError:
            raise _invalid("the arguments", "do not match the tool's parameters") from None
        given = dict(zip(self._named, bound.args, strict=False)) | bound.kwargs
        for name, parameter in self._named.items():
            if name in given or (tool and name in tool.inject):
                continue
            default = _default(parameter)
            if default is parameter.empty:
                if not (tool and tool.schema and "default" in tool.schema.get("properties", {}).get(name, {})):
                    raise _invalid(name, "is required")
            elif default is not None and not isinstance(default, sentinel):
                given[name] = default
        return {name: self._dump(name, value) for name, value in given.items()}

    def apply(self, fn: Callable[..., Any], owner: tuple[Any, ...], /, **checked: Any) -> Any:
        try:
            typed = {name: self._load(name, value) for name, value in checked.items()}
            typed |= {name: None for name, each in self._named.items() if name not in typed and _default(each) is None}
            self._signature.bind(**typed)
        except (Refusal, TypeError) as error:
            raise _DoesNotFit(
                Reason.INVALID_ARGUMENTS, f"the checked arguments do not suit the function: {error}"
            ) from None
        return fn(*owner, **typed)

    def _load(self, name: str, value: Any) -> Any:
        """Strictly, as JSON: an object may become a model and text a date, but `true` or "20" never a number."""
        try:
            return self._adapters.get(name, _ANY).validate_json(dumps(value), strict=True)
        except ValidationError as error:
            raise _invalid(shown(name), f"does not fit its type ({error.errors()[0]['type']})") from None
        except TypeError, ValueError, RecursionError:
            raise _invalid(shown(name), "is not JSON with finite numbers") from None

    def _dump(self, name: str, value: Any) -> Any:
        typed = self._load(name, value)
        plain = json.loads(dumps(self._adapters.get(name, _ANY).dump_python(typed, by_alias=True, round_trip=True)))
        if self._load(name, plain) != typed:
            raise _invalid(shown(name), "changes when it is written as JSON, so it cannot be checked")
        return plain


def _declared(fn: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """One hint alone, since those that check nothing, such as the result's, may name what only a type checker sees."""
    if parameter.annotation is parameter.empty:
        return Any
    generics = getattr(fn, "__type_params__", ())
    alone = SimpleNamespace(__annotations__={"it": parameter.annotation}, __wrapped__=fn, __type_params__=generics)
    try:
        return get_type_hints(alone, include_extras=True)["it"]
    except NameError as error:
        advice = "import it outside `if TYPE_CHECKING`, with `lazy import` if need be"
        raise TypeError(f"the hint of {parameter.name} is needed to check it, but {error}: {advice}") from None


def _hint(fn: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    hint = _declared(fn, parameter)
    if isinstance(parameter.default, sentinel) and parameter.default in get_args(hint):  # no caller can send it
        return Union[*(each for each in get_args(hint) if each is not parameter.default)]
    if isinstance(parameter.default, FieldInfo):
        return Annotated[(hint, *parameter.default.metadata, None)]
    return hint | None if parameter.default is None else hint


def _default(parameter: inspect.Parameter) -> Any:
    default = parameter.default
    if isinstance(default, FieldInfo):
        return parameter.empty if default.is_required() else default.get_default(call_default_factory=True)
    return default


def _plain(value: Any) -> Any:
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True, round_trip=True)
    if isinstance(value, Decimal):  # as a number, so that limits on amounts can read it
        return float(value) if Decimal(str(float(value))) == value else str(value)
    if hasattr(value, "get_secret_value"):
        return value.get_secret_value()
    return to_jsonable_python(value)


_encode = json.JSONEncoder(allow_nan=False, default=_plain).encode


def dumps(value: Any) -> str:
    return plain_json(value) or _encode(value)


def _invalid(place: str, problem: str) -> Refusal:
    return Refusal(
        Reason.INVALID_ARGUMENTS, f"{place} {problem}", hint=f"Check {place} against the tool's description."
    )
