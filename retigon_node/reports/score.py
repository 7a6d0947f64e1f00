"""The score on a bar with its bands."""

from dataclasses import dataclass

from jinja2 import Environment
from markupsafe import Markup

from retigon_node.findings import Finding

NO_SIGNS, REVIEW, REFER = "#2f8f9b", "#e0a526", "#d1453b"
LABEL_ROOM = 0.14
"""The least share of the bar that a band is drawn with, so that its name fits under it."""


@dataclass(frozen=True)
class Band:
    name: str
    colour: str
    start: float
    end: float


@dataclass(frozen=True)
class Bar:
    """Places are shares of the bar's length."""

    bands: tuple[Band, ...]
    marker: float
    score: str


def bar(finding: Finding) -> Bar | None:
    """None without a score. An analysis stored without its review band has the other two."""
    if finding.probability is None or finding.threshold is None:
        return None
    score, (low, high) = finding.probability, finding.band or (finding.threshold, finding.threshold)
    ranges = [("no signs", NO_SIGNS, 0, low), ("review", REVIEW, low, high), ("refer", REFER, high, 1)]
    ranges = [band for band in ranges if band[2] < band[3]]
    bands, start, marker = [], 0.0, 0.0
    for name, colour, least, most in ranges:
        width = LABEL_ROOM + (most - least) * (1 - LABEL_ROOM * len(ranges))
        bands.append(Band(name, colour, start, start + width))
        if score >= least:
            marker = start + width * (score - least) / (most - least)
        start += width
    return Bar(tuple(bands), marker, f"{score:.2f}")


# Attributes only: the pages' content security policy allows no inline style.
_SVG = Environment(autoescape=True).from_string(
    """<svg xmlns="http://www.w3.org/2000/svg" class="score" viewBox="0 0 320 50" role="img"
 aria-label="Score {{ bar.score }}, in the band: {{ within }}" font-size="12" text-anchor="middle">
{%- for band in bar.bands %}
<rect x="{{ x(band.start) }}" y="23" width="{{ x(band.end) - x(band.start) - 1 }}" height="10"
 fill="{{ band.colour }}"/>
<text x="{{ x((band.start + band.end) / 2) }}" y="46" fill="currentColor">{{ band.name }}</text>
{%- endfor %}
<path d="M{{ x(bar.marker) }} 24l-5 -9h10z" fill="currentColor"/>
<text x="{{ x(label) }}" y="11" fill="currentColor" font-weight="bold">Score {{ bar.score }}</text>
</svg>"""
)


def svg(finding: Finding) -> Markup:
    """The bar for a page or the PDF, in its container's width and text colour. Empty without a score."""
    if not (drawn := bar(finding)):
        return Markup()
    within = next(band.name for band in reversed(drawn.bands) if drawn.marker >= band.start)
    label = min(max(drawn.marker, 0.1), 0.9)
    return Markup(_SVG.render(bar=drawn, within=within, label=label, x=lambda share: round(6 + 308 * share)))
