"""Command-line flags derived from option declarations."""

import inspect
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import wraps
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any, get_origin

import typer

from kge_pyg.errors import Flag, use_command_flags
from kge_pyg.options import Declaration, get_declarations

type Command = Callable[..., None]

_METAVARS = {int: "N", float: "X", str: "NAME", Path: "FILE"}


def add_flags(
    *owners: Callable[..., Any],
    only: Collection[str] | None = None,
    exclude: Collection[str] = (),
    into: str = "options",
    overrides: bool = False,
) -> Callable[[Command], Command]:
    """Replace a command's parameter `into` by flags. It receives a dict of the options that the user gave.

    An option with the name of one of the command's own parameters gets no flag. Decorators can be stacked.

    Args:
        *owners: Dataclasses or functions that declare options. The first declaration of a name applies.
        only: Offer only these options.
        exclude: Do not offer these options, because they have no effect on this command.
        into: The name of the command's parameter.
        overrides: The declared defaults do not apply, so no flag is required or shows a default.
    """

    def decorate_command(command: Command) -> Command:
        signature = inspect.signature(command, eval_str=True)
        own = [item for item in signature.parameters.values() if item.name != into]
        declarations: dict[str, Declaration] = {}
        for owner in owners:
            declarations |= {
                name: item for name, item in get_declarations(owner).items() if name not in declarations
            }
        if unknown := {*(only or ()), *exclude} - declarations.keys():
            raise ValueError(f"{command.__name__} refers to undeclared options: {sorted(unknown)}.")
        omitted = {*exclude, *(item.name for item in own)}
        flags = [
            _create_parameter(declaration, overrides)
            for name, declaration in declarations.items()
            if declaration.option.cli and name not in omitted and (only is None or name in only)
        ]

        @wraps(command)
        def call_with_flags(**arguments: Any) -> None:
            values = {flag.name: arguments.pop(flag.name, None) for flag in flags}
            given = {name: value for name, value in values.items() if value not in (None, [], ())}
            for name, value in given.items():  # Fail before the command's slow imports.
                declarations[name].check_value(value)
            command(**arguments, **{into: given})

        call_with_flags.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
        call_with_flags.__annotations__ = {item.name: item.annotation for item in own + flags}
        return call_with_flags

    return decorate_command


def register_flags(context: typer.Context) -> None:
    """Make error messages name the flags of the subcommand that is about to run."""
    command = context.command.get_command(context, context.invoked_subcommand)  # type: ignore[attr-defined]
    flags = {
        item.name: Flag(item.opts[0], next(iter(item.secondary_opts), None))
        if item.param_type_name == "option"
        else Flag((item.metavar or item.name.upper()).strip("[]."))
        for item in command.params
    }
    context.with_resource(use_command_flags(flags))


def _create_parameter(declaration: Declaration, is_override: bool) -> Parameter:
    name, default, option = declaration.parameter.name, declaration.parameter.default, declaration.option
    value_type = option.cli_type or _get_flag_type(declaration.types[0])
    flag = "--" + name.replace("_", "-")
    if value_type is bool and default is not False:
        flag += f"/--no-{flag[2:]}"
    help_text = declaration.format_help()
    if not is_override and default is not False and isinstance(default, str | int | float):
        help_text += f"  [default: {'on' if default is True else default}]"
    info = typer.Option(
        *(option.flag or flag).split(),
        metavar=option.metavar or _METAVARS.get(value_type),
        help=help_text,
        show_default=False,
    )
    is_required = default is Parameter.empty and not is_override
    return Parameter(
        name,
        Parameter.KEYWORD_ONLY,
        default=Parameter.empty if is_required else None,
        annotation=Annotated[value_type if is_required else value_type | None, info],
    )


def _get_flag_type(annotation: Any) -> Any:
    if annotation in (bool, int, float, Path):
        return annotation
    return list[str] if get_origin(annotation) in (list, Sequence, Collection, Iterable) else str
