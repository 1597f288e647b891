"""`gpuroi refit`: adjusting a folder's model by the corrections from review, and predicting again."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuroi.errors import InputError, UsageError, worded
from gpuroi.files.atomic import write_atomically
from gpuroi.jobs.labelled.observing import log_learned
from gpuroi.jobs.predict.command import Call, earlier_calls, loaded, predict_again
from gpuroi.jobs.predict.identity import contents_of
from gpuroi.jobs.suggest.encoding import suits_answers
from gpuroi.jobs.survey import Surveys
from gpuroi.jobs.train.command import adjusted
from gpuroi.labels.squares import UNSURE, Mark
from gpuroi.models.base import Model
from gpuroi.models.model_file import model_bytes
from gpuroi.results.folder import kept_model
from gpuroi.results.result import FAILED, Result, read_results
from gpuroi.results.reviews import Reviews
from gpuroi.settings.run import RunOptions, split_options

_log = logging.getLogger("gpuroi")


def _origin_file(folder: Path, model_hash: str) -> Path:
    """Names the model that a refit began from. The next begins there too, so an erased correction is gone."""
    return kept_model(folder, model_hash).with_suffix(".from")


def _first_model(folder: Path, results: Sequence[Result]) -> Path:
    files = {str(result.model_hash): _origin_file(folder, str(result.model_hash)) for result in results}
    origins = {file.read_text().strip() if file.exists() else own for own, file in files.items()}
    if len(origins) > 1:
        raise UsageError(f"{folder}: its results are from different models", "choose one with {model=}")
    if not (path := kept_model(folder, origins.pop())).exists():
        raise UsageError(f"{folder}: it holds no copy of the model that made it", "give that with {model=}")
    return path


def _corrected(
    model: Model,
    marks: dict[str, list[Mark]],
    results: Sequence[Result],
    calls: Sequence[Call],
    run: RunOptions,
) -> Model:
    refs, by_slide = {ref.name: ref for call in calls for ref in call.slides}, {}
    for result in results:
        ref = refs[result.slide] = replace(refs[result.slide], mpp=model.mpp and result.mpp)
        if own := marks.get(result.slide):
            if contents_of(ref.path) != result.manifest.keys.get("slide"):
                raise InputError(
                    f"{ref.path}: the corrected slide is not there", "give its place with {slides=}"
                )
            own = sorted(own, key=lambda mark: (mark.label == UNSURE, -mark.geometry.area))
            by_slide[ref] = [mark._replace(is_correction=True) for mark in own]
    # A correction says what is wrong at the threshold that the reviewer saw.
    seen = next(result.settings["threshold"] for result in results if result.slide in marks)
    new = adjusted(replace(model, threshold=seen), by_slide, list(refs.values()), Surveys(None, run))
    return replace(new, threshold=model.threshold)


def refit(
    folder: Path | str,
    *,
    model: Model | Path | str | None = None,
    slides: Sequence[Path | str] = (),
    **options: Any,
) -> Model | None:
    """Gives the new model, which the folder keeps beside the earlier one. None for a dry run."""
    folder, encoder_folder = Path(folder).absolute(), options.pop("encoder_folder", None)
    [run] = split_options(options, RunOptions)
    if not (results := [each for each in read_results(folder) if each.model and each.status != FAILED]):
        raise UsageError(f"{folder}: no predictions here; give a folder that predict wrote")
    first = loaded(model or _first_model(folder, results), encoder_folder, run)
    if not suits_answers(first.settings):
        raise UsageError(
            "only a model of the default preset can be adjusted; train this one again as before, with the "
            + worded("corrected slides and a further {labels=%s}", folder / "corrections")
        )
    calls, corrections = earlier_calls(folder, results, slides), Reviews(folder).corrections()
    marks = {result.slide: corrections[result.slide] for result in results if result.slide in corrections}
    if not marks and not any(_origin_file(folder, str(each.model_hash)).exists() for each in results):
        raise UsageError(f"{folder}: it has no corrections", "make some with {review()}")
    if run.dry_run:
        _log.info("Dry run: corrections on %d of the %d slide(s) would be learned.", len(marks), len(results))
        return None
    new = _corrected(first, marks, results, calls, run) if marks else first
    log_learned(new)
    if model and not kept_model(folder, first.hash).exists():
        write_atomically(kept_model(folder, first.hash), model_bytes(first))
    if new.hash != first.hash:
        write_atomically(_origin_file(folder, new.hash), first.hash)
    predicted = predict_again(calls, new, folder, **options)
    if new.hash == first.hash:
        _log.info("No correction changes the model, which is %s.", kept_model(folder, first.hash))
    else:
        paths = (kept_model(folder, each.hash) for each in (new, first))
        _log.info("The corrected model is %s. The earlier one stays as %s.", *paths)
    if failed := [result["slide"] for result in predicted if result["status"] == FAILED]:
        raise InputError(
            f"{folder}: {len(failed)} slide(s) could not be predicted again, such as {failed[0]}"
        )
    return new
