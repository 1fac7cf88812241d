"""The flag that every command has. All other shared flags derive from option declarations."""

from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON value instead of a table.")]
