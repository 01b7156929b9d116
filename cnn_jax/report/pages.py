"""Pages from templates. Each is one file with no scripts, which needs nothing else to open."""

from typing import Any

import jinja2

from cnn_jax.report import scores


def render(template: str, **values: Any) -> bytes:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("cnn_jax", "report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["number"] = scores.number
    return (
        pages.get_template(template).render(values).encode("utf-8", "replace")
    )  # a file's name may not be text
