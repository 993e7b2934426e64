"""What a generator makes of training scans, beside those scans."""

from fedjax_cvd.report import pictures, plots, svg
from fedjax_cvd.report.blocks import Drawing, Figure
from fedjax_cvd.report.sweep import Sweep

_FIELDS = ("run", "site", "record", "label", "source", "generated")
_CELL, _GAP, _TOP = 140, 4, 48


def figures(sweep: Sweep) -> list[Figure]:
    entries = pictures.load(sweep.artefacts / "generated.npz", _FIELDS)
    if not entries:
        return []
    names = ["source", *(svg.shortened(f"generated as {label}", 30) for label in sweep.data["labels"])]
    shape = entries["source"].shape[1:3]
    width, height = (_CELL * side / max(shape) for side in shape[::-1])
    left = 12 + svg.LETTER * max(map(len, names))
    parts = [
        svg.text(left - 10, _TOP + (height + _GAP) * row + height / 2 + 4, name, "end")
        for row, name in enumerate(names)
    ]
    for column, source in enumerate(entries["source"]):
        x = left + (width + _GAP) * column
        site, label, record = (
            svg.shortened(str(entries[n][column]), 20) for n in ("site", "label", "record")
        )
        parts += [
            svg.text(x, 12, site, font_weight=600),
            svg.text(x, 27, label),
            svg.text(x, 41, record, fill=svg.MUTED, font_size=10.5),
        ]
        for row, pixels in enumerate([source, *entries["generated"][column]]):
            y = _TOP + (height + _GAP) * row
            parts.append(
                svg.element("image", x=x, y=y, width=width, height=height, href=pictures.frame(pixels))
            )
    right = max(left + (width + _GAP) * len(entries["source"]), plots.WIDTH)
    drawing = Drawing(round(right), round(_TOP + (height + _GAP) * len(names)), "".join(parts))
    note = (
        "The middle slice of one training scan from each of several sites, and what the generator of "
        f"{entries['run'][0]} makes of it for each class. Nothing checks that a generated slice shows its "
        "class, and it keeps much of its source's anatomy."
    )
    return [Figure("generated", "Generated slices below their sources", drawing, note)]
