"""`compare`: runs side by side in one table."""

import argparse
from pathlib import Path

from placerec.commands.drive_options import require_writable
from placerec.errors import ConfigError
from placerec.files import writing
from placerec.reporting.comparing.formats import FORMATS
from placerec.reporting.comparing.runs import find_runs
from placerec.reporting.comparing.table import compare


def main(arguments: list[str]) -> None:
    parser = argparse.ArgumentParser("placerec compare", description="Put tested runs side by side in one table.")
    parser.add_argument("runs", type=Path, nargs="+", metavar="RUN", help="a run, or a folder of runs")
    parser.add_argument("--format", choices=FORMATS, default="markdown", help="of the table that is printed")
    parser.add_argument(
        "--metric", action="append", help="a key of metrics.json, in place of recall@1; may be repeated"
    )
    parser.add_argument("--all-sets", action="store_true", help="show every set, even of a run that has many")
    parser.add_argument("--out", type=Path, metavar="HTML", help="also write a page with overlaid curves")
    parser.add_argument("--overwrite", action="store_true", help="replace the page if it exists")
    options = parser.parse_args(arguments[1:])
    if out := options.out:
        if out.suffix.lower() not in (".html", ".htm"):
            raise ConfigError(f"{out}: --out writes an HTML page. Name an .html file, or redirect the printed table.")
        require_writable([out], options.overwrite)
    table = compare(find_runs(options.runs), list(dict.fromkeys(options.metric or ["recall@1"])), options.all_sets)
    if out:
        from placerec.reporting.comparing.page import html

        with writing(out) as scratch:
            scratch.write_bytes(html(table))
    print(FORMATS[options.format](table), end="")
