"""Argument limits, and the lists of tools that roles and agents hold."""

import posixpath
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, WithJsonSchema, model_validator

from broker.core import globs
from broker.core.addresses import absolute_path
from broker.core.bounds import Scalar, compile_pattern
from broker.core.commands import MORE
from broker.core.limits import ArgumentLimits, Limit
from broker.core.policy import ToolAccess
from broker.policy.fields import ArgumentName, Count, EmailDomain, Number, Section, UrlHost, given
from broker.policy.sql import TablesModel, build_columns


def _scalar(value: Any) -> Any:
    if not isinstance(value, Scalar):
        raise ValueError("expected text, a number, true or false; to let the argument be left out, use `optional`")
    return value


def _pattern(text: str) -> str:
    compile_pattern(text)
    return text


def _root(text: str) -> str:
    if not text.startswith("/") or text.startswith("//") or absolute_path(text, "/") is None:
        raise ValueError("expected an absolute path with forward slashes, such as /srv/reports")
    return posixpath.normpath(text)


def _form(words: tuple[str, ...]) -> tuple[str, ...]:
    if not words or words[0] == MORE or MORE in words[:-1]:
        raise ValueError(f"expected a program and its arguments, with {MORE} only at the end: [git, log, {MORE}]")
    return words


AbsolutePath = Annotated[str, AfterValidator(_root)]
Glob = Annotated[str, AfterValidator(globs.checked)]
Form = Annotated[tuple[str, ...], AfterValidator(_form)]
Choice = Annotated[Scalar, PlainValidator(_scalar), WithJsonSchema({"type": ["string", "number", "boolean"]})]


class LimitModel(Section):
    """Limits on one argument. On a list, they bind each item."""

    one_of: Annotated[tuple[Choice, ...], Field(min_length=1)] | None = None
    min: Number | None = None
    max: Number | None = None
    max_length: Count | None = None
    max_items: Count | None = None
    pattern: Annotated[str, AfterValidator(_pattern)] | None = None
    """RE2 syntax. It must match the whole value."""
    email_domains: Annotated[tuple[EmailDomain, ...], Field(min_length=1)] | None = None
    url_hosts: Annotated[tuple[UrlHost, ...], Field(min_length=1)] | None = None
    path_under: AbsolutePath | None = None
    path_except: Annotated[tuple[Glob, ...], Field(min_length=1)] | None = None
    """Patterns below `path_under` that are refused, with all beneath them."""
    commands: Annotated[tuple[Form, ...], Field(min_length=1)] | None = None
    """The argument is one of these lists. One that ends in ... takes any further items."""
    tables: TablesModel | None = None
    """For the query of a tool with `sql`: schema.table to its readable columns, or to `all`."""
    optional: bool = False
    """The argument may be left out, null or an empty list."""

    @model_validator(mode="after")
    def _can_be_met(self) -> Self:
        if self.min is not None and self.max is not None and self.min > self.max:
            raise ValueError("min is above max")
        if self.path_except and not self.path_under:
            raise ValueError("path_except needs path_under")
        forms = [
            key for key in ("email_domains", "url_hosts", "path_under", "commands") if key in self.model_fields_set
        ]
        numeric = sorted({"min", "max"} & self.model_fields_set)
        textual = [*forms, *sorted({"max_length", "pattern"} & self.model_fields_set)]
        if clash := forms[:2] if len(forms) > 1 else numeric and textual and [numeric[0], textual[0]]:
            raise ValueError(f"no value can meet both {clash[0]} and {clash[1]}")
        return self

    def build(self) -> Limit:
        return Limit(
            **given(self, "one_of", "min", "max", "max_length", "max_items", "optional"),
            pattern=None if self.pattern is None else (self.pattern,),
            email_domains=self.email_domains and tuple(sorted(set(self.email_domains))),
            url_hosts=self.url_hosts and tuple(sorted(set(self.url_hosts))),
            path_under=None if self.path_under is None else (self.path_under,),
            path_except=tuple((self.path_under or "/", glob) for glob in sorted(self.path_except or ())) or None,
            tables=build_columns(self.tables) if self.tables else None,
            commands=self.commands and tuple(sorted(set(self.commands))),
        )


ArgumentsModel = dict[ArgumentName, LimitModel]


def build_limits(arguments: ArgumentsModel) -> ArgumentLimits:
    return ArgumentLimits({name: arguments[name].build() for name in sorted(arguments)})


def _entry(value: Any) -> Any:
    if isinstance(value, str | int | float):
        if not isinstance(value, str):
            raise ValueError("put this name in quotes")
        return {value: {}}
    if not isinstance(value, dict) or len(value) != 1:
        raise ValueError("expected a tool's name, or one name with limits: {name: {argument: {max: 5}}}")
    return value


ToolEntry = Annotated[
    dict[str, ArgumentsModel], BeforeValidator(_entry, json_schema_input_type=str | dict[str, ArgumentsModel])
]


def build_access(entries: tuple[ToolEntry, ...]) -> ToolAccess:
    """A tool that is listed twice has two alternatives."""
    access: dict[str, list[ArgumentLimits]] = {}
    for entry in entries:
        for name, arguments in entry.items():
            access.setdefault(name, []).append(build_limits(arguments))
    return {name: tuple(access[name]) for name in sorted(access)}
