"""Choosing squares to answer, and learning from those that have an answer."""

import logging
from collections.abc import Iterable
from contextlib import ExitStack, closing
from typing import Any

from gpuroi.jobs.labelled.labelled_slides import AnyPath
from gpuroi.jobs.labelled.observing import log_learned
from gpuroi.jobs.suggest.labelling import Rounds, listed
from gpuroi.jobs.suggest.opening import open_project
from gpuroi.jobs.suggest.project import Square, Suggestion
from gpuroi.models.base import Model
from gpuroi.models.fitting import cuml_process
from gpuroi.settings.run import SuggestOptions, split_options

_EARLY_SHARE = 0.2
"""Of a new project's squares, which are written while the sample still grows."""
_log = logging.getLogger("gpuroi")


def suggest(
    slides: AnyPath | Iterable[AnyPath],
    output: AnyPath,
    *,
    model: Model | AnyPath | None = None,
    **options: Any,
) -> Suggestion | None:
    """Add squares to answer to the project `output`, and refit its model. None for a dry run.

    Without `slides` it goes on with the project's own.
    """
    count = split_options({"count": options.pop("count", None)}, SuggestOptions)[0].count
    if not (opened := open_project(slides, output, model, options)):
        return None
    (project, sample), rounds, added = opened, Rounds(opened), list[Square]()
    with ExitStack() as stack:
        stack.callback(cuml_process.stop)
        for _ in stack.enter_context(closing(sample.grow())):
            if count and not project.state.offers:
                added = rounds.offer(max(1, round(_EARLY_SHARE * count)))
                _log.info(
                    "The first %d squares are in %s. The sample goes on growing.",
                    len(added),
                    project.labels.folder,
                )
        opened.clear_old_samples()
        added += rounds.offer(count - len(added)) if count > len(added) else []
        fit = rounds.refit()
    failed, squares = rounds.problems(), project.squares()
    for name in failed.keys() - sample.failed.keys():
        _log.error("%s", failed[name])
    pending = sum(square.label is None for square in squares)
    _log.info(
        "Added %d square(s) on %d slide(s) to %s. %d wait for an answer, and %d have one.",
        *(
            len(added),
            len({square.slide for square in added}),
            project.labels.folder,
            pending,
            len(squares) - pending,
        ),
    )
    if len(added) < count:
        _log.info("The sample has no square left.")
    for warning in rounds.warnings():
        _log.warning("%s", warning)
    if fit and fit.score and (unscored := rounds.unscored()):
        _log.info("The score does not cover %s yet.", listed(unscored))
    if fit:
        log_learned(fit.model)
        _log.info("Wrote %s. To use it:\n  %s", project.model_path, rounds.predict_command())
    elif len(squares) > pending and rounds.learner:
        _log.info("There is no model yet: %s.", rounds.learner.needs)
    if pending:
        _log.info(
            "Give each a class in QuPath, such as %s, or Ignore* if it is mixed; or use `gpuroi label`.",
            " or ".join(project.classes()),
        )
    return Suggestion(added, pending, len(squares) - pending, fit and fit.model, fit and fit.score, failed)
