"""The whole view: picture, findings, source, ops, and what could not be seen."""

from __future__ import annotations

import base64
import re
from html import escape

from ..._placement.report import Finding, PlacementReport
from ..._placement.text import arrows, headline, site_text
from ..._util.text import plural
from ..markup import Bundle, standalone, static_text
from .lanes import picture
from .links import Links, pickable
from .source import badge, source_html
from .table import table_html

_MOST_ARROWS = 14
_MOST_PAIRS = 40
_MOST_UNFOLDED_FINDINGS = 4
_TITLES = {
    "placement-failed": "Placement failed",
    "soft-placement": "Not on the device that was asked for",
    "jit-ignored-device": "XLA ignored a device",
    "whole-variable-fetched": "A whole variable fetched for a small part",
    "through-notebook": "A detour between two tasks",
    "repeated-transfer": "The same data, again and again",
    "unbalanced-ps": "Parameter servers out of balance",
    "computed-locally": "Remote weights, local computation",
    "built-elsewhere": "A layer built under another device",
    "slots-away-from-weights": "Optimizer slots away from their weights",
    "colocated-with-variable": "An update stayed with its variable",
}


def report_bundle(report: PlacementReport) -> Bundle:
    return {"text/html": _html(report), "text/plain": str(report)}


def _html(report: PlacementReport) -> str:
    links = Links(report)
    groups = arrows(report.transfers, _MOST_ARROWS)
    left_out = ""
    if len(groups) > _MOST_PAIRS:
        left_out = f'<div class="tfnb-note">and {len(groups) - _MOST_PAIRS:,} lighter arrows, in report.transfers</div>'
        groups = sorted(groups, key=lambda group: -sum(transfer.nbytes or 0 for transfer in group))[:_MOST_PAIRS]
    links.arrows = {transfer: f"a{number}" for number, group in enumerate(groups) for transfer in group}
    # In this order, because each part links to those before it.
    source, table = source_html(report, links), table_html(report, links)
    # A notebook that is not trusted loses its style sheets and inline SVG, but keeps images.
    image = base64.b64encode(picture(report, groups, None).encode()).decode()
    drawing = (
        f'<div class="tfnb-picture"><div style="display:none">{picture(report, groups, links)}</div>'
        f'<img alt="Tasks, and the transfers between them" src="data:image/svg+xml;base64,{image}">{left_out}</div>'
    )
    unseen = "".join(f'<div class="tfnb-note"><b>Not seen.</b> {_prose(note)}</div>' for note in report.unseen)
    body = (
        '<div class="tfnb-placement" data-lm-suppress-shortcuts="true">'
        f'<div class="tfnb-heading"><b>Placement</b> <span>{escape(headline(report))}</span></div>'
        f"{drawing}{_findings(report, links)}{source}{table}"
        f"{f'<div class=tfnb-unseen>{unseen}</div>' if unseen else ''}</div>"
        f"<script>{static_text('placement.js')}</script>"
    )
    return standalone(body, "placement")


def _findings(report: PlacementReport, links: Links) -> str:
    cards = [_finding(finding, links) for finding in report.findings]
    shown, rest = cards[:_MOST_UNFOLDED_FINDINGS], cards[_MOST_UNFOLDED_FINDINGS:]
    if rest:
        shown.append(f"<details><summary>{plural(len(rest), 'more finding')}</summary>{''.join(rest)}</details>")
    return "".join(shown)


def _finding(finding: Finding, links: Links) -> str:
    number = links.number(finding)
    sites = [finding.site, *(thing.site for thing in finding.ops), *(thing.site for thing in finding.transfers)]
    attributes = pickable(f"f{number}", links.to(sites, finding.ops, finding.transfers))
    return (
        f'<div class="tfnb-finding tfnb-is-{finding.severity}" {attributes}>'
        f"<div>{badge(finding, number)} <b>{_TITLES[finding.kind]}</b> "
        f'<span class="tfnb-note">{escape(site_text(finding.site))}</span></div>'
        f"<div>{_prose(finding.message)}</div><div><b>Fix.</b> {_prose(finding.fix)}</div></div>"
    )


def _prose(text: str) -> str:
    return re.sub(r"`([^`]+)`", r"<code>\1</code>", escape(text))
