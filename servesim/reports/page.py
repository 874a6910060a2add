"""An HTML page that holds its own style and scripts, and so works offline."""

from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from plotly.offline import get_plotlyjs

from servesim.reports.chart_html import plotly_figure


def render_page(template: str, **values: Any) -> str:
    """Fill in a file of `templates/`. All values are escaped."""
    environment = Environment(
        loader=PackageLoader("servesim.reports"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"plotly_figure": plotly_figure, "text_columns": _text_columns}
    return environment.get_template(template).render(plotly_js=get_plotlyjs(), **values)


def _text_columns(rows: pd.DataFrame) -> list[str]:
    """Those with words in them, which are set flush left."""
    return [name for name in rows.columns if rows[name].str.contains("[A-Za-z]{3}|[A-Z]").any()]
