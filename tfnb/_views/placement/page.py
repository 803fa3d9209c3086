"""The placement report as one page: picture, findings, marked source, tables, and what could not be seen."""

from html import escape

from ..._placement.entries import PlacementFinding
from ..._placement.report import PlacementReport, breakdowns, headline, measured_text
from ..._placement.text import heavy_arrows, location_text
from ..._util import plural
from ..cell_outputs import Output
from ..markup import more_button, more_text, prose
from ..saved import saved_view
from .ids import ElementIds, opens, pickable
from .lanes import picture
from .source import MarkedSource, badge
from .tables import tables_of

_MOST_ARROWS = 14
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
    "update-away-from-variables": "The optimizer's arithmetic away from its variables",
    "dense-update-of-table": "A whole table updated for a few rows",
    "many-small-transfers": "Many small transfers",
    "many-small-collectives": "Many small collectives",
    "colocated-with-variable": "An update stayed with its variable",
}


def report_view(report: PlacementReport) -> list[Output]:
    groups, left_out = heavy_arrows(report.transfers, _MOST_ARROWS)
    ids = ElementIds(report, groups)
    source, tables = MarkedSource(report, ids), tables_of(report, ids)
    lighter = escape(left_out.removesuffix(", in report.transfers"))
    lighter = lighter and f'<div class="tfnb-note"><span {opens("transfers")}>{lighter}</span></div>'
    drawing = f'<div class="tfnb-picture">{picture(report, groups, ids)}{lighter}</div>'
    cards = [_finding(finding, ids) for finding in report.findings]
    findings = "".join(cards[:_MOST_UNFOLDED_FINDINGS])
    if rest := cards[_MOST_UNFOLDED_FINDINGS:]:
        findings += f"<details><summary>{plural(len(rest), 'more finding')}</summary>{''.join(rest)}</details>"
    unseen = "".join(f'<div class="tfnb-note"><b>Not seen.</b> {prose(note)}</div>' for note in report.unseen)
    if measured := measured_text(report):
        unseen = f'<div class="tfnb-note">{escape(measured)}</div>{unseen}'
    top = (
        f'<div class="tfnb-placement"><div class="tfnb-heading"><b>Placement</b> '
        f"<span>{escape(headline(report))}</span></div>{drawing}{findings}{_breakdowns(report)}"
    )
    end = (unseen and f'<div class="tfnb-unseen">{unseen}</div>') + "</div>"
    return saved_view(
        top + source.html() + "".join(table.frame() for table in tables) + end,
        str(report),
        "placement",
        substitute=top + source.substitute() + "".join(table.excerpt() for table in tables) + end,
        picture=picture(report, groups, None),
        scripts=("table.js", "placement.js"),
        data={table.name: table.data() for table in tables},
    )


def _finding(finding: PlacementFinding, ids: ElementIds) -> str:
    def words(text: str) -> str:
        html = prose(text)
        for listing, rest in finding._omitted:
            shown, _, count = listing.rpartition(" and ")
            html = html.replace(prose(listing), f"{prose(shown)} {more_text(f'and {count}', f'and {prose(rest)}')}")
        return html

    number = ids.number(finding)
    locations = [finding.site, *(thing.site for thing in finding.ops), *(thing.site for thing in finding.transfers)]
    arrows = {ids.arrows[transfer] for transfer in finding.transfers if transfer in ids.arrows}
    saving = f"<div><b>Saves.</b> {prose(finding.saving)}</div>" if finding.saving else ""
    return (
        f'<div class="tfnb-finding tfnb-is-{finding.severity}" {pickable(f"f{number}", ids.lines(locations) | arrows)}>'
        f"<div>{badge(finding, number)} <b>{_TITLES[finding.kind]}</b> "
        f'<span class="tfnb-note">{escape(location_text(finding.site))}</span></div>'
        f"<div>{words(finding.message)}</div><div><b>Fix.</b> {words(finding.fix)}</div>{saving}</div>"
    )


def _breakdowns(report: PlacementReport) -> str:
    def cells(texts: list[str], tag: str = "td") -> str:
        return "".join(f"<{tag}>{escape(text)}</{tag}>" for text in texts)

    tables = []
    for (headings, *rows), summed in breakdowns(report):
        lines = [f"<tr>{cells(headings, 'th')}</tr>", *(f"<tr>{cells(row)}</tr>" for row in rows)]
        if summed:
            lines[-1] = f'<tr class="tfnb-more"><td>{more_button(rows[-1][0])}</td>{cells(rows[-1][1:])}</tr>'
            lines += [f"<tr hidden data-scripted>{cells(row)}</tr>" for row in summed]
        tables.append(f"<table>{''.join(lines)}</table>")
    return f'<div class="tfnb-bytes">{"".join(tables)}</div>' if tables else ""
