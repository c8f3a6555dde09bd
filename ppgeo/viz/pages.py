"""Self-contained HTML pages. Every value is escaped, and every picture is embedded."""

import base64
import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ppgeo.core.files import write_text
from ppgeo.imaging.arrays import Image
from ppgeo.imaging.images import encode

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def write_page(path: Path, template: str, **values: Any) -> None:
    templates = Environment(loader=PackageLoader("ppgeo.viz"), autoescape=True, undefined=StrictUndefined)
    write_text(path, templates.get_template(template).render(values))


def embed_image(image: Image) -> str:
    return "data:image/jpeg;base64," + base64.b64encode(encode(image, quality=80)).decode()


def embed_figure(figure: "Figure") -> str:
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100, bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
