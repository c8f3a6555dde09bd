"""Writing self-contained HTML reports. Every value is escaped, and every picture is embedded."""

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
    """Render the Jinja `template`, a file in `ppgeo/viz/templates`, with `values`, and write it to `path`."""
    templates = Environment(loader=PackageLoader("ppgeo.viz"), autoescape=True, undefined=StrictUndefined)
    write_text(path, templates.get_template(template).render(values))


def embed_image(image: Image) -> str:
    """Return an image as a JPEG data URL, for the `src` of an `<img>`."""
    return "data:image/jpeg;base64," + base64.b64encode(encode(image, quality=80)).decode()


def embed_figure(figure: Figure) -> str:
    """Return a Matplotlib figure as a PNG data URL, for the `src` of an `<img>`."""
    data = io.BytesIO()
    figure.savefig(data, format="png", dpi=100, bbox_inches="tight")
    return "data:image/png;base64," + base64.b64encode(data.getvalue()).decode()
