"""`reproduce`: run the papers' tables on the datasets at hand, and print ours beside theirs."""

import argparse
import logging
import math
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from placerec.errors import ConfigError, DataError
from placerec.papers.reproduction.downloads import DATASETS, Download, find_downloads
from placerec.papers.reproduction.hours import ASSUMPTION, estimate_hours
from placerec.papers.reproduction.jobs import Job, JobError
from placerec.papers.reproduction.plan import Planner
from placerec.papers.reproduction.printing import Entry, hours_text, plan_text, results_text
from placerec.papers.reproduction.settings import OPTION_GROUPS, Choices
from placerec.papers.tables import PAPERS, ROWS
from placerec.training.configs import find_config
from placerec.training.runs import RUNS

log = logging.getLogger("placerec")

_METHODS = [paper.method for paper in PAPERS]


def main(arguments: list[str]) -> None:
    own, passed_on = _split(arguments[1:])
    options = _parser().parse_args(own)
    choices = Choices(options.config, passed_on)
    rows = [
        (paper, table, row)
        for paper, table, row in ROWS
        if paper.method in (options.paper or _METHODS)
        and table.name in (options.table or [table.name])
        and row.benchmark.dataset in (options.dataset or DATASETS)
    ]
    if not rows:
        raise ConfigError("No row belongs to that paper, table and dataset at once. `reproduce DATA --list` shows all.")

    downloads = find_downloads(options.data.expanduser(), options.out)
    for download in downloads.values():
        if isinstance(download, Download):
            log.info(f"Found {download.dataset} in {download.root}")
            if options.out.resolve().is_relative_to(download.root.resolve()):
                raise ConfigError(f"{options.out}: lies in the dataset {download.root}. Choose another with --out.")
    planner = Planner(downloads, choices, options.out)
    entries = [Entry(paper, table, row, planner.job_for(paper, row)) for paper, table, row in rows]
    jobs = list(dict.fromkeys(entry.job for entry in entries if isinstance(entry.job, Job)))
    if options.list:
        return _list(entries, jobs)
    print(plan_text(entries, {}), file=sys.stderr)
    if not jobs:
        raise DataError(f"{options.data}: no row can run on what it holds. `check FOLDER` says what a folder lacks.")

    completed = _run([job for job in jobs if not job.finished_run])
    print(results_text(entries))
    if not completed:
        log.warning("Stopped. The same command goes on from here.")
        raise KeyboardInterrupt
    if failed := [job.title for job in jobs if job.failure]:
        raise JobError(f"{', '.join(failed)} failed, for the reasons under the tables. Mend them and run this again.")


def _list(entries: Sequence[Entry], jobs: Sequence[Job]) -> None:
    hours = estimate_hours(jobs)
    print(plan_text(entries, hours))
    if known := [each for each in hours.values() if not math.isnan(each)]:
        log.info(f"\nIn all, {hours_text(sum(known))}. These are not measurements, but {ASSUMPTION}.")


def _run(jobs: Sequence[Job]) -> bool:
    """Whether it came to the end. A scheduler's SIGTERM acts as Ctrl-C does, so that no training is left running."""
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        for number, job in enumerate(jobs, 1):
            log.info(f"\n[{number}/{len(jobs)}] {job.title}")
            job.run()
    except KeyboardInterrupt:
        return False
    finally:
        signal.signal(signal.SIGTERM, previous)
    return True


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "placerec reproduce",
        description="Run the papers' tables on the datasets in a folder. The same command resumes.",
        epilog="Options of `fit`, such as --trainer.devices 4, are passed on to every row.",
        allow_abbrev=False,
    )
    parser.add_argument("data", type=Path, metavar="DATA", help="holds kitti, nclt and so on, or is one dataset")
    tables = [table.name for paper in PAPERS for table in paper.tables]
    for name, choices in ("paper", _METHODS), ("table", tables), ("dataset", DATASETS):
        parser.add_argument(f"--{name}", action="append", choices=choices, help=f"only this {name}; may be repeated")
    parser.add_argument("--list", action="store_true", help="print the plan with estimated hours, and run nothing")
    parser.add_argument("--out", type=Path, default=RUNS / "reproduce", help="for the runs (default: %(default)s)")
    parser.add_argument(
        "--config",
        action="append",
        default=[],
        type=_overlay,
        metavar="[SCOPE:]OVERLAY",
        help="for every row, or those of one method, dataset or config, as in clav:small.yaml; may be repeated",
    )
    return parser


def _overlay(text: str) -> tuple[str, Path]:
    scope, colon, name = text.partition(":")
    if not colon or Path(text).is_file():
        return "", find_config(text)
    scopes = [*_METHODS, *DATASETS, *dict.fromkeys(row.configs[0] for *_, row in ROWS)]
    if scope not in scopes:
        raise ConfigError(f"--config {text}: {scope} is no scope. Use one of {', '.join(scopes)}.")
    return scope, find_config(name)


def _split(arguments: Sequence[str]) -> tuple[list[str], list[tuple[str, str]]]:
    """This command's own arguments, and the options for `fit` and `test` with their values."""
    own, passed_on, remaining = [], [], iter(arguments)
    for argument in remaining:
        option, equals, value = argument.removeprefix("--").partition("=")
        if not argument.startswith("--") or option.partition(".")[0] not in OPTION_GROUPS:
            own.append(argument)
        elif not equals and (value := next(remaining, "--")).startswith("--"):
            raise ConfigError(f"{argument} has no value. Give one after it.")
        else:
            passed_on.append((option, value))
    return own, passed_on
