"""Each command as a function. Its job is imported on the first call, so that `help` is quick."""

import logging
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias

from numpy import ndarray

from gpuroi.api.arrays import as_files
from gpuroi.api.keywords import AnyPath, paths, public
from gpuroi.api.model import EncoderFolder, load_model
from gpuroi.api.results import Results, load_results
from gpuroi.api.returned import Findings, FoundCores, Scores
from gpuroi.jobs.suggest.outcome import Suggestion
from gpuroi.models.base import Model
from gpuroi.models.fitting.held_out_text import held_out_text
from gpuroi.runtime.workers import preparing_workers
from gpuroi.settings.app import ServerOptions
from gpuroi.settings.exports import ExportOptions
from gpuroi.settings.fields import plain_path
from gpuroi.settings.ihc import IhcOptions
from gpuroi.settings.labels import LabelRules
from gpuroi.settings.mroid import MroidSettings
from gpuroi.settings.regions import RegionOptions
from gpuroi.settings.run import OF_A_MODEL, OutputOptions, RunOptions
from gpuroi.settings.slic import SlicSettings
from gpuroi.settings.suggest import SampleOptions, SuggestOptions
from gpuroi.settings.training import TrainingOptions
from gpuroi.settings.wording import with_keywords

if TYPE_CHECKING:
    from gpuroi.app.server import Server

Slides: TypeAlias = Annotated[AnyPath | Iterable[AnyPath], "Files, folders or slide lists."]
Images: TypeAlias = Annotated[
    AnyPath | Iterable[AnyPath | ndarray],
    "Files, folders or slide lists; or RGB arrays of shape (height, width, 3), whose pixel size is `mpp`.",
]
Labels: TypeAlias = Annotated[
    AnyPath | Iterable[AnyPath | ndarray] | None,
    "A label file, or a folder of them named like the images; further ones add corrections. "
    "Default: those beside the images. For arrays, a mask of booleans or whole numbers for each.",
]
Groups: TypeAlias = Annotated[
    AnyPath | Iterable[str | int] | None,
    "A CSV with each slide's patient, in columns named slide and patient. For arrays, each one's patient.",
]
AnyModel: TypeAlias = Annotated[Model | AnyPath, "A model, or its file."]
OutputFolder: TypeAlias = Annotated[AnyPath, "The folder for the results."]
ProjectFolder: TypeAlias = Annotated[AnyPath, "The project's folder."]
FirstModel: TypeAlias = Annotated[Model | AnyPath | None, "A model to start from, or its file."]

_TRAINING = LabelRules, TrainingOptions, RunOptions, SlicSettings, MroidSettings
_log = logging.getLogger("gpuroi")


def _path_or_none(name: str, given: AnyPath | None) -> Path | None:
    return None if given is None else plain_path(name, given)


def _model_or_path(given: Model | AnyPath) -> Model | Path:
    return given if isinstance(given, Model) else plain_path("model", given)


def _scores(document: dict[str, Any] | None) -> Scores | None:
    if document is None:
        return None
    for image in document["images"]:
        image["error"] = image["error"] and with_keywords(image["error"], image["name"])
    return Scores(document)


def _wait_for(server: "Server") -> None:
    if not _log.isEnabledFor(logging.INFO):  # Or the server has said it.
        print(f"Open {server.url}", flush=True)
    server.wait()


@public(SampleOptions, ServerOptions, RunOptions, leave_out=("tile_size", "dry_run"))
def label(slides: Slides, output: ProjectFolder, *, model: FirstModel = None, **options: Any) -> Model | None:
    """Make a model by answering squares in the browser, one key each. Call it again to go on.

    It prints the page's address, and waits for Finish there. Interrupting it loses no answer.

    Returns
    -------
    The model, which is also in the project as model.safetensors; None if there are too few answers.

    Examples
    --------
    >>> model = gpuroi.label("slides", "project", classes=["Tumor", "Stroma"])  # doctest: +SKIP
    """
    from gpuroi.app.label.command import open_label
    from gpuroi.jobs.suggest.project import MODEL_FILE

    folder, start = plain_path("output", output), None if model is None else _model_or_path(model)
    with open_label(paths("slides", slides), folder, start, **options) as server:
        _wait_for(server)
    file = folder / MODEL_FILE
    return load_model(file, options.get("encoder_folder")) if file.exists() else None


@public(SuggestOptions, SampleOptions, RunOptions, leave_out=("tile_size",))
def suggest(
    slides: Slides,
    output: ProjectFolder,
    *,
    model: FirstModel = None,
    **options: Any,
) -> Suggestion | None:
    """Add squares to answer to a project, and make a model from those that have an answer.

    Returns
    -------
    The squares that were `added`, and the `model` with its `score`; None for a dry run.

    Examples
    --------
    >>> gpuroi.suggest("slides", "project", count=100)  # doctest: +SKIP
    """
    from gpuroi.jobs.suggest.command import suggest

    start = None if model is None else _model_or_path(model)
    found = suggest(paths("slides", slides), plain_path("output", output), model=start, **options)
    return found and replace(
        found, failed={name: with_keywords(why, name) for name, why in found.failed.items()}
    )


@public(*_TRAINING)
def train(
    images: Images,
    output: Annotated[AnyPath | None, "The model file to write, if any."] = None,
    *,
    labels: Labels = None,
    groups: Groups = None,
    **options: Any,
) -> Model | None:
    """Train a model on labelled slides, or on arrays with their masks.

    The keywords from `working_mpp` on are settings of the method that they name, and change its preset.
    The defaults given for them are those of the preset "default".

    Returns
    -------
    The model, whose `training["held_out"]` has its scores; None for a dry run.

    Examples
    --------
    >>> model = gpuroi.train("slides", "model.safetensors", labels="outlines")  # doctest: +SKIP
    >>> model = gpuroi.train([rgb_a, rgb_b], labels=[mask_a, mask_b], mpp=0.5)  # doctest: +SKIP
    """
    from gpuroi.jobs.train.command import train

    file = _path_or_none("output", output)
    with as_files(images, labels, groups, options.get("scheduler")) as given:
        model = train(given.images, file, labels=given.labels, groups=given.groups, **options)
    for line in held_out_text(model.training["held_out"]) if model else ():
        _log.info("%s", line)
    return model


@public(OutputOptions, IhcOptions, RegionOptions, ExportOptions, RunOptions)
def predict(
    slides: Slides,
    model: AnyModel,
    output: OutputFolder,
    *,
    encoder_folder: EncoderFolder = None,
    **options: Any,
) -> Results:
    """Outline the tumor in slides, and write the results, a summary and a report to a folder.

    Slides that are finished there already are skipped. A slide that fails raises nothing: see its result.

    Returns
    -------
    Each slide's result.json as a dict, in a list that also gives the folder's tables and plots.
    A dry run gives only the slides that would fail.

    Examples
    --------
    >>> results = gpuroi.predict("slides", "model.safetensors", "out", workers=4)  # doctest: +SKIP
    >>> failed = [result["slide"] for result in results if result["status"] == "failed"]  # doctest: +SKIP
    """
    folder, options["encoder_folder"] = (
        plain_path("output", output),
        _path_or_none("encoder_folder", encoder_folder),
    )
    with preparing_workers("gpuroi.jobs.predict.command", files := paths("slides", slides), options):
        from gpuroi.jobs.predict.command import predict

        return Results(folder, predict(files, _model_or_path(model), folder, **options))


@public(IhcOptions, RegionOptions, ExportOptions, OutputOptions, RunOptions, leave_out=OF_A_MODEL)
def measure(slides: Slides, output: OutputFolder, **options: Any) -> Results:
    """Measure tissue, cores, regions and IHC without a model. Exports are of the tissue.

    Returns
    -------
    The results, as from `gpuroi.predict`.

    Examples
    --------
    >>> gpuroi.measure("tmas", "out", tma=True, tma_map="maps", ihc="nuclear").cases()  # doctest: +SKIP
    """
    folder = plain_path("output", output)
    with preparing_workers("gpuroi.jobs.predict.command", files := paths("slides", slides), options):
        from gpuroi.jobs.predict.command import measure

        return Results(folder, measure(files, folder, **options))


@public(LabelRules, OutputOptions, RunOptions)
def evaluate(
    images: Images,
    model: AnyModel,
    output: Annotated[AnyPath, "The folder for the scores. The predictions go into its `predictions`."],
    *,
    labels: Labels = None,
    groups: Groups = None,
    encoder_folder: EncoderFolder = None,
    **options: Any,
) -> Scores | None:
    """Predict labelled slides or arrays, and score the outlines.

    Returns
    -------
    What scores.json holds; None for a dry run. A slide that fails is listed there.

    Raises
    ------
    InputError
        If a dry run finds a slide that would fail, or if all fail and `output` has earlier scores.
    """
    from gpuroi.jobs.scores.evaluate import evaluate

    folder, options["encoder_folder"] = (
        plain_path("output", output),
        _path_or_none("encoder_folder", encoder_folder),
    )
    with as_files(images, labels, groups, options.get("scheduler")) as given:
        options |= {"labels": given.labels, "groups": given.groups}
        return _scores(evaluate(given.images, _model_or_path(model), folder, **options))


@public(*_TRAINING)
def crossval(
    images: Images,
    output: Annotated[AnyPath, "The folder for the scores."],
    *,
    labels: Labels = None,
    groups: Groups = None,
    folds: Annotated[int, "With fewer patients than this, each is left out in turn."] = 8,
    **options: Any,
) -> Scores | None:
    """Score every slide or array with a model that has not seen its patient.

    The keywords from `working_mpp` on are settings of the method, as for `train`.

    Returns
    -------
    What scores.json holds; None for a dry run.
    """
    from gpuroi.jobs.scores.crossval import crossval

    folder = plain_path("output", output)
    with as_files(images, labels, groups, options.get("scheduler")) as given:
        options |= {"labels": given.labels, "groups": given.groups}
        return _scores(crossval(given.images, folder, folds=folds, **options))


@public(ServerOptions)
def review(
    folder: Annotated[AnyPath, "A folder that `predict` or `measure` wrote."],
    *,
    slides: Annotated[
        AnyPath | Iterable[AnyPath] | None, "Where the slides are now, if they have moved."
    ] = None,
    **options: Any,
) -> None:
    """Look at each result over its slide in the browser, and accept, reject or correct it.

    It prints the page's address, and waits for Finish there. The folder's tables then show the verdicts.
    """
    from gpuroi.app.review.command import open_review

    moved = [] if slides is None else paths("slides", slides)
    with open_review(plain_path("folder", folder), moved, **options) as server:
        _wait_for(server)


@public()
def report(
    folder: Annotated[AnyPath, "A folder of results or scores."],
    *,
    zip: Annotated[
        AnyPath | None, "Write this ZIP file to pass on instead: the results, without any path."
    ] = None,
) -> Path:
    """Build report.html and the tables over all slides again from a folder's results.

    Returns
    -------
    The report's path, or the ZIP file's.
    """
    from gpuroi.jobs.report import rebuild_report, zip_report

    folder = plain_path("folder", folder)
    return rebuild_report(folder) if zip is None else zip_report(folder, plain_path("zip", zip))


@public()
def dearray(
    slide: Annotated[AnyPath, "A TMA slide, or an overview image of one."],
    output: Annotated[AnyPath, "The GeoJSON file for the cores. A picture with their names goes beside it."],
    *,
    mpp: Annotated[float | None, "µm per pixel, if the file has none. Optional."] = None,
) -> FoundCores:
    """Find and name the cores of a tissue microarray.

    Returns
    -------
    A list of the cores, with the missing ones.
    """
    from gpuroi.jobs.dearray import dearray

    return FoundCores(
        dearray(plain_path("slide", slide), plain_path("output", output), RunOptions(mpp=mpp).mpp)
    )


@public()
def inspect(file: Annotated[AnyPath, "A slide, a mask, an annotation file or a model."]) -> dict[str, Any]:
    """Give a slide's size and levels, an annotation file's classes and areas, or a model's settings.

    Returns
    -------
    The facts. `kind` says which of these the file is.
    """
    from gpuroi.jobs.inspect import inspect_file

    return inspect_file(plain_path("file", file))


@public()
def doctor() -> Findings:
    """Say which GPU packages work here, check the kernels against the CPU, and say what to install.

    Returns
    -------
    A list with each part's state, which prints as a table.
    """
    from gpuroi.jobs.doctor.command import examine

    return Findings(finding._replace(detail=with_keywords(finding.detail)) for finding in examine())


@public(RunOptions, leave_out=("mpp", "tile_size", "scheduler", "reader", "seed", "dry_run"))
def demo(
    output: Annotated[AnyPath, "The folder for the demo's files."] = "gpuroi-demo", **options: Any
) -> Results:
    """Draw synthetic slides, train and predict on them, and write the report.

    Returns
    -------
    The results, as from `gpuroi.predict`.
    """
    from gpuroi.jobs.demo.command import run_demo

    return load_results(run_demo(plain_path("output", output), **options).parent)
