"""Write a self-contained HTML page, with all values escaped."""

from pathlib import Path
from typing import Any

from .atomic import PathLike, write_atomically


def write_page(template: Path, path: PathLike, **values: Any) -> None:
    """Render a Jinja template and write it atomically.

    Args:
        template: The template file, which may extend "page.html".
        path: The output file.
        values: The template's variables.
    """
    from jinja2 import Environment, FileSystemLoader, StrictUndefined

    loader = FileSystemLoader([template.parent, Path(__file__).parent])
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    with write_atomically(path) as temporary_path:
        temporary_path.write_text(environment.get_template(template.name).render(values), encoding="utf-8")
