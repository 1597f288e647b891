"""What subcommands print, and their exit status. One that is missing here only calls its Python function."""

import json
import logging
from pathlib import Path
from typing import Annotated, Any

import typer

from gpuroi.api import commands as api
from gpuroi.cli.printing import print_facts, print_scores
from gpuroi.models.answers.score import score_lines
from gpuroi.models.fitting.held_out_text import held_out_text
from gpuroi.runtime.workers import preparing_workers


def _exit_if_any_failed(results: list[Any]) -> None:
    if any(result["status"] == "failed" for result in results):
        raise typer.Exit(1)


def _end_with_scores(scores: dict[str, Any] | None, folder: Path) -> None:
    if scores is not None:
        print_scores(scores)
        print(f"Report: {folder / 'report.html'}")
        _exit_if_any_failed(scores["images"])


def label(**given: Any) -> None:
    from gpuroi.app.label.command import open_label

    with open_label(given.pop("slides", ()), **given) as server:
        server.wait()


def suggest(**given: Any) -> None:
    found = api.suggest(**given)
    if found and found.model and found.answers:
        print("\n".join(score_lines(found.score)))
    if found and found.failed:
        raise typer.Exit(1)


def train(**given: Any) -> None:
    """The options from --working-mpp on are settings of the method, and default to those of its preset."""
    with preparing_workers("gpuroi.jobs.train.command", given["images"], given):
        from gpuroi.jobs.train.command import train

        if model := train(**given):
            print("\n".join(held_out_text(model.training["held_out"])))


def predict(**given: Any) -> None:
    _exit_if_any_failed(api.predict(**given))


def measure(**given: Any) -> None:
    _exit_if_any_failed(api.measure(**given))


def evaluate(**given: Any) -> None:
    _end_with_scores(api.evaluate(**given), given["output"])


def crossval(**given: Any) -> None:
    """The options from --working-mpp on are settings of the method, and default to those of its preset."""
    _end_with_scores(api.crossval(**given), given["output"])


def report(**given: Any) -> None:
    logging.getLogger("gpuroi").info("Wrote %s.", api.report(**given))


def inspect(
    *, as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False, **given: Any
) -> None:
    facts = api.inspect(**given)
    if as_json:
        print(json.dumps(facts, indent=2))
    else:
        print_facts(facts)


def doctor() -> None:
    """The exit status is 1 only if the GPU's results differ from the CPU's."""
    from gpuroi.jobs.doctor.command import examine, remedies

    findings = []
    for finding in examine():
        findings.append(finding)
        print(finding, flush=True)
    for step in remedies(findings):
        print(step)
    if any(finding[:2] == ("kernels", "fails") for finding in findings):
        raise typer.Exit(1)
