"""The parts of an HTML page, and its rendering from a template that escapes every value."""

import base64
from dataclasses import dataclass

from speakerfuse import __version__


@dataclass(frozen=True)
class Table:
    """A table of text cells. A cell's lines after the first are shown in a smaller font."""

    header: list[str]
    rows: list[list[str]]
    n_label_columns: int  # the columns after these are numeric, and right-aligned


@dataclass(frozen=True)
class Image:
    png_base64: str
    description: str

    @classmethod
    def from_png(cls, png: bytes, description: str) -> Image:
        return cls(base64.b64encode(png).decode(), description)


def render_template(name: str, **values: object) -> str:
    import jinja2  # slow to import

    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("speakerfuse.reporting"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    return environment.get_template(name).render(values, version=__version__)
