"""The parts of self-contained HTML reports. Text is escaped unless it is `Html`, so names stay text."""

import html
from collections.abc import Iterable, Sequence

from tosakit.errors import printable

# Nothing may be fetched or run, whatever ends up in a page.
_POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; margin: 2em auto; max-width: 1000px; padding: 0 1em; color: #1d2430 }
h1 { font-size: 1.5em } h2 { font-size: 1.15em; margin-top: 1.8em } h3 { font-size: 1em; margin: 0 }
h1, h3, p, td, pre { overflow-wrap: anywhere }
table { border-collapse: collapse; width: 100%; font-size: 13px }
th, td { text-align: left; padding: 3px 10px 3px 0; border-bottom: 1px solid #e3e6ea; vertical-align: top }
pre { white-space: pre-wrap; font-size: 13px; margin: .3em 0 } summary { cursor: pointer }
section { border: 1px solid #e3e6ea; border-left: 4px solid #c62f3e; border-radius: 4px; padding: 1em; margin: 1em 0 }
.figures { display: flex; flex-wrap: wrap; gap: 2em } figure { margin: 0 }
figcaption, .quiet { color: #5d6878; font-size: 13px }
svg { max-width: 100%; height: auto } svg text { font-size: 11px; fill: #5d6878 } svg line { stroke: #e3e6ea }
a { color: inherit }
.good { color: #1f7a4d; fill: #1f7a4d } .bad { color: #c62f3e; fill: #c62f3e } .unsure { color: #a66a00; fill: #d99100 }
.good, .bad, .unsure { white-space: nowrap } .bad { font-weight: 600 }
"""


class Html(str):
    """Markup that is known to be safe."""


def escaped(content: object) -> str:
    if isinstance(content, Html):
        return content
    if isinstance(content, list | tuple):
        return "".join(map(escaped, content))
    return html.escape("\n".join(map(printable, str(content).split("\n"))))


def tag(name: str, /, *children: object, **attributes: object) -> Html:
    """An element. In attribute names, a trailing _ is dropped and the others become -."""
    pairs = "".join(f' {key.rstrip("_").replace("_", "-")}="{escaped(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{pairs}>{escaped(children)}</{name}>")


def table(headings: Sequence[object], rows: Iterable[Sequence[object]]) -> Html:
    head = tag("tr", [tag("th", heading) for heading in headings])
    return tag("table", head, [tag("tr", [tag("td", cell) for cell in row]) for row in rows])


def page(title: str, *body: object) -> bytes:
    head = f'<meta charset="utf-8"><meta http-equiv="Content-Security-Policy" content="{_POLICY}">'
    head += f'<meta name="viewport" content="width=device-width">{tag("title", title)}<style>{_STYLE}</style>'
    return f'<!doctype html><html lang="en"><head>{head}</head>{tag("body", tag("h1", title), body)}</html>\n'.encode()
