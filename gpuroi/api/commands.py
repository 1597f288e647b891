"""Each command, declared once: `import gpuroi` makes a function of it, and `cli` a subcommand.

A parameter is annotated with its description, and then with any that only holds in Python.
`gpuroi --help` lists the commands in this order. For its sake, only a call imports jobs and array libraries.
"""

import logging
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeAlias, Unpack

import gpuroi
from gpuroi.api.keywords import (
    AgreeKeywords,
    DeviceKeywords,
    EvaluateKeywords,
    LabelKeywords,
    MeasureKeywords,
    PredictKeywords,
    RefitKeywords,
    ReviewKeywords,
    SuggestKeywords,
    TrainKeywords,
    paths,
)
from gpuroi.errors import UsageError, in_python
from gpuroi.models.score import held_out_text
from gpuroi.runtime.workers import preparing_workers
from gpuroi.settings.fields import AnyPath, plain_path
from gpuroi.settings.run import RunOptions

if TYPE_CHECKING:
    from numpy import ndarray

    from gpuroi.app.server import Server

    # Only a dry run gives None. As in typeshed, Any spares every other caller a check for it.
    NoneIfDry: TypeAlias = Any
else:
    NoneIfDry = None

_SLIDES = "Files, folders, or a list: one path a line, or a CSV with a path column."
Slides: TypeAlias = Annotated[AnyPath | Iterable[AnyPath], _SLIDES]
ProjectSlides: TypeAlias = Annotated[AnyPath | Iterable[AnyPath], f"{_SLIDES} Default: the project's own."]
MovedSlides: TypeAlias = Annotated[AnyPath | Iterable[AnyPath] | None, "Where the slides are, if they moved."]
Images: TypeAlias = Annotated[
    "AnyPath | Iterable[AnyPath | ndarray]",
    _SLIDES,
    "Or RGB arrays of shape (height, width, 3), whose pixel size is `mpp`.",
]
Labels: TypeAlias = Annotated[
    "AnyPath | Iterable[AnyPath | ndarray] | None",
    "A label file, or a folder of them named like the images; further ones add corrections.",
    "Default: those beside the images. For arrays, a mask of booleans or whole numbers for each.",
]
Groups: TypeAlias = Annotated[
    AnyPath | Iterable[str | int] | None,
    "A CSV with each slide's patient, in columns named slide and patient.",
    "For arrays, each one's patient.",
]
AnyModel: TypeAlias = Annotated["gpuroi.Model | AnyPath", "A model's file.", "Or the model itself."]
FirstModel: TypeAlias = Annotated["gpuroi.Model | AnyPath | None", "A model to start from, and to adapt."]
EncoderFolder: TypeAlias = Annotated[
    AnyPath | None, "The files of the model's encoder, instead of the hub's."
]
OutputFolder: TypeAlias = Annotated[AnyPath, "The folder for the results."]
ProjectFolder: TypeAlias = Annotated[AnyPath | None, "The project's folder.", "It must be given."]
ResultFolder: TypeAlias = Annotated[AnyPath, "A folder that predict or measure wrote."]

_log = logging.getLogger("gpuroi")


def _path_or_none(name: str, given: AnyPath | None) -> Path | None:
    return None if given is None else plain_path(name, given)


def _model_or_path(given: "gpuroi.Model | AnyPath") -> "gpuroi.Model | Path":
    return given if isinstance(given, gpuroi.Model) else plain_path("model", given)


@contextmanager
def _as_files(
    job: str, images: Images, labels: Labels, groups: Groups, options: Mapping[str, Any]
) -> Iterator[dict[str, Any]]:
    """The keywords `images`, `labels` and `groups`, as files. Workers for `job` start meanwhile."""
    files = [each for each in images if isinstance(each, Path)] if isinstance(images, list) else []
    with preparing_workers(job, files, options):
        from gpuroi.api.arrays import as_files

        with as_files(images, labels, groups, options.get("scheduler")) as given:
            yield given


def _wait_for(server: "Server") -> None:
    if not _log.isEnabledFor(logging.INFO):  # Or the server has said it.
        print(f"Open {server.url}", flush=True)
    server.wait()


def demo(
    output: Annotated[AnyPath, "The folder for the demo's files."] = "gpuroi-demo",
    **options: Unpack[DeviceKeywords],
) -> "gpuroi.Results":
    """Train and predict on a synthetic slide and TMA, and write the report.

    Returns
    -------
    The results, as from `gpuroi.predict`.
    """
    from gpuroi.jobs.demo.command import run_demo

    return load_results(run_demo(plain_path("output", output), **DeviceKeywords(**options)))


def label(
    slides: ProjectSlides = (),
    output: ProjectFolder = None,
    *,
    model: FirstModel = None,
    **options: Unpack[LabelKeywords],
) -> "gpuroi.Model | None":
    """Make a model by answering squares in the browser, one key each. Run it again to go on.

    It prints the page's address, and waits for Finish there. Interrupting it loses no answer.

    Returns
    -------
    The model, which is also in the project as model.safetensors; None if there are too few answers.

    Examples
    --------
    >>> model = gpuroi.label("slides", "project", classes=["Tumor", "Stroma"])  # doctest: +SKIP
    """
    from gpuroi.app.label import open_label
    from gpuroi.jobs.suggest.project import MODEL_FILE

    folder, start = plain_path("output", output), None if model is None else _model_or_path(model)
    with open_label(paths("slides", slides), folder, start, **LabelKeywords(**options)) as server:
        _wait_for(server)
    file = folder / MODEL_FILE
    return load_model(file, options.get("encoder_folder")) if file.exists() else None


def suggest(
    slides: ProjectSlides = (),
    output: ProjectFolder = None,
    *,
    model: FirstModel = None,
    **options: Unpack[SuggestKeywords],
) -> "gpuroi.Suggestion | NoneIfDry":
    """Choose squares to answer in QuPath, and make a model from those that are answered.

    Returns
    -------
    The squares that were `added`, and the `model` with its `score`; None for a dry run.

    Examples
    --------
    >>> gpuroi.suggest("slides", "project", count=100)  # doctest: +SKIP
    """
    from gpuroi.jobs.suggest.command import suggest

    folder, start = plain_path("output", output), None if model is None else _model_or_path(model)
    found = suggest(paths("slides", slides), folder, model=start, **SuggestKeywords(**options))
    return found and replace(found, failed={name: in_python(why) for name, why in found.failed.items()})


def train(
    images: Images,
    output: Annotated[AnyPath | None, "The model file to write.", "Default: none."] = None,
    *,
    labels: Labels = None,
    groups: Groups = None,
    **options: Unpack[TrainKeywords],
) -> "gpuroi.Model | NoneIfDry":
    """Train a model on labelled slides or images.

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
    file = _path_or_none("output", output)
    with _as_files("gpuroi.jobs.train.command", images, labels, groups, options) as files:
        from gpuroi.jobs.train.command import train

        model = train(output=file, **files, **TrainKeywords(**options))
    for line in held_out_text(model.training["held_out"]) if model else ():
        _log.info("%s", line)
    return model


def predict(
    slides: Slides,
    model: AnyModel,
    output: OutputFolder,
    *,
    encoder_folder: EncoderFolder = None,
    **options: Unpack[PredictKeywords],
) -> "gpuroi.Results":
    """Outline the tumor in slides. Slides that are finished already are skipped.

    The results, a summary and a report go to a folder. A slide that fails raises nothing: see its result.

    Returns
    -------
    Each slide's result.json as a dict, in a list that also gives the folder's tables and plots.
    A dry run gives only the slides that would fail.

    Examples
    --------
    >>> results = gpuroi.predict("slides", "model.safetensors", "out", workers=4)  # doctest: +SKIP
    >>> failed = [result["slide"] for result in results if result["status"] == "failed"]  # doctest: +SKIP
    """
    folder, encoder = plain_path("output", output), _path_or_none("encoder_folder", encoder_folder)
    with preparing_workers("gpuroi.jobs.predict.command", files := paths("slides", slides), options):
        from gpuroi.jobs.predict.command import predict

        chosen = {**PredictKeywords(**options), "encoder_folder": encoder}
        return gpuroi.Results(folder, predict(files, _model_or_path(model), folder, **chosen))


def measure(slides: Slides, output: OutputFolder, **options: Unpack[MeasureKeywords]) -> "gpuroi.Results":
    """Measure tissue, cores, regions and IHC without a model. Finished slides are skipped.

    Returns
    -------
    The results, as from `gpuroi.predict`. Exports are of the tissue.

    Examples
    --------
    >>> gpuroi.measure("tmas", "out", tma=True, tma_map="maps", ihc="nuclear").cases()  # doctest: +SKIP
    """
    folder = plain_path("output", output)
    with preparing_workers("gpuroi.jobs.predict.command", files := paths("slides", slides), options):
        from gpuroi.jobs.predict.command import measure

        return gpuroi.Results(folder, measure(files, folder, **MeasureKeywords(**options)))


def review(folder: ResultFolder, *, slides: MovedSlides = None, **options: Unpack[ReviewKeywords]) -> None:
    """Look at each result over its slide in the browser, and accept, reject or correct it.

    It prints the page's address, and waits for Finish there. The folder's tables then show the verdicts.
    """
    from gpuroi.app.review import open_review

    folder, moved = plain_path("folder", folder), paths("slides", slides)
    with open_review(folder, moved, **ReviewKeywords(**options)) as server:
        _wait_for(server)


def check(
    folder: Annotated[AnyPath, "A folder that predict wrote."],
    *,
    count: Annotated[int, "How many points to add. With 0, the answers are only read."] = 100,
    seed: Annotated[int, "The seed of their choice."] = 0,
) -> dict[str, Any]:
    """Draw points to answer in review or QuPath, and state the model's error from those that are answered.

    Returns
    -------
    What check.json holds: `tumor_fraction`, `area_ratio`, `precision` and `recall`, with 95% intervals.

    Examples
    --------
    >>> gpuroi.check("results")  # doctest: +SKIP
    >>> gpuroi.review("results")  # doctest: +SKIP
    >>> gpuroi.check("results", count=0)["area_ratio"]  # doctest: +SKIP
    """
    from gpuroi.jobs.check import check

    return check(plain_path("folder", folder), count, seed)


def refit(
    folder: Annotated[AnyPath, "A folder that predict wrote, with corrections."],
    *,
    model: Annotated["gpuroi.Model | AnyPath | None", "The model to adjust. Default: the folder's."] = None,
    slides: MovedSlides = None,
    encoder_folder: EncoderFolder = None,
    **options: Unpack[RefitKeywords],
) -> "gpuroi.Model | NoneIfDry":
    """Adjust a folder's model by the corrections made in review, and predict its slides again.

    Returns
    -------
    The new model, which the folder keeps in `models` beside the earlier one; None for a dry run.

    Raises
    ------
    InputError
        If a slide could not be predicted again.
    """
    from gpuroi.jobs.refit import refit

    start = None if model is None else _model_or_path(model)
    chosen = {**RefitKeywords(**options), "encoder_folder": _path_or_none("encoder_folder", encoder_folder)}
    return refit(plain_path("folder", folder), model=start, slides=paths("slides", slides), **chosen)


def agree(
    folder: ResultFolder,
    table: Annotated[AnyPath, "The reader's CSV, with a row for each case, core or slide."],
    *,
    ours: Annotated[str, "A column of our tables, such as percent_positive or tumor_fraction."],
    theirs: Annotated[str, "The heading of the reader's column."],
    **options: Unpack[AgreeKeywords],
) -> "gpuroi.Agreement":
    """Compare a column of the results with a reader's: bias, limits of agreement, ICC and kappa.

    Returns
    -------
    What agreement/<ours>.json in the folder holds. A page with plots lies beside that.

    Examples
    --------
    >>> gpuroi.agree("out", "reader.csv", ours="percent_positive", theirs="Ki-67")["icc"]  # doctest: +SKIP
    """
    from gpuroi.jobs.agree.command import agree

    folder, table = plain_path("folder", folder), plain_path("table", table)
    return agree(folder, table, ours, theirs, **AgreeKeywords(**options))


def evaluate(
    images: Images,
    model: AnyModel,
    output: Annotated[AnyPath, "The folder for the scores. The predictions go into its `predictions`."],
    *,
    labels: Labels = None,
    groups: Groups = None,
    encoder_folder: EncoderFolder = None,
    **options: Unpack[EvaluateKeywords],
) -> "gpuroi.Scores | NoneIfDry":
    """Score a model's outlines against labels.

    Returns
    -------
    What scores.json holds; None for a dry run. A slide that fails is listed there.

    Raises
    ------
    InputError
        If a dry run finds a slide that would fail, or if all fail and `output` has earlier scores.
    """
    folder, encoder = plain_path("output", output), _path_or_none("encoder_folder", encoder_folder)
    with _as_files("gpuroi.jobs.scores.evaluate", images, labels, groups, options) as files:
        from gpuroi.jobs.scores.evaluate import evaluate

        chosen: dict[str, Any] = {**files, **EvaluateKeywords(**options), "encoder_folder": encoder}
        scores = evaluate(model=_model_or_path(model), output=folder, **chosen)
    return scores and gpuroi.Scores(scores)


def crossval(
    images: Images,
    output: Annotated[AnyPath, "The folder for the scores."],
    *,
    labels: Labels = None,
    groups: Groups = None,
    folds: Annotated[int, "With fewer patients than this, each is left out in turn."] = 8,
    **options: Unpack[TrainKeywords],
) -> "gpuroi.Scores | NoneIfDry":
    """Score a method by cross-validation over patients.

    Each slide or array is scored with a model that has not seen its patient.
    The keywords from `working_mpp` on are settings of the method, as for `train`.

    Returns
    -------
    What scores.json holds; None for a dry run.
    """
    folder = plain_path("output", output)
    with _as_files("gpuroi.jobs.scores.crossval", images, labels, groups, options) as files:
        from gpuroi.jobs.scores.crossval import crossval

        scores = crossval(folder=folder, folds=folds, **files, **TrainKeywords(**options))
    return scores and gpuroi.Scores(scores)


def report(
    folder: Annotated[AnyPath, "A folder of results or scores."],
    *,
    zip: Annotated[AnyPath | None, "Instead, write this ZIP file to pass on, without any path in it."] = None,
) -> Path:
    """Build report.html and the tables over all slides again from a folder's results.

    Returns
    -------
    The report's path, or the ZIP file's.
    """
    from gpuroi.jobs.report import rebuild_report, zip_report

    folder = plain_path("folder", folder)
    return rebuild_report(folder) if zip is None else zip_report(folder, plain_path("zip", zip))


def dearray(
    slide: Annotated[AnyPath, "A TMA slide, or an overview image of one."],
    output: Annotated[AnyPath, "The GeoJSON file for the cores. A picture with their names goes beside it."],
    *,
    mpp: Annotated[float | None, "µm per pixel, if the file has none. Optional."] = None,
) -> "gpuroi.FoundCores":
    """Find and name the cores of a tissue microarray.

    Returns
    -------
    A list of the cores, with the missing ones.
    """
    from gpuroi.jobs.dearray import dearray

    cores = dearray(plain_path("slide", slide), plain_path("output", output), RunOptions(mpp=mpp).mpp)
    return gpuroi.FoundCores(cores)


def inspect(file: Annotated[AnyPath, "A slide, a mask, an annotation file or a model."]) -> dict[str, Any]:
    """Show a slide's size and levels, an annotation file's classes and areas, or a model's settings.

    Returns
    -------
    The facts. `kind` says which of these the file is.
    """
    from gpuroi.jobs.inspect import inspect_file

    return inspect_file(plain_path("file", file))


def doctor() -> "gpuroi.Findings":
    """Say which GPU packages work here, check the kernels against the CPU, and say what to install.

    Returns
    -------
    A list with each part's state, which prints as a table.
    """
    from gpuroi.jobs.doctor.command import examine

    return gpuroi.Findings(finding._replace(detail=in_python(finding.detail)) for finding in examine())


def load_model(
    path: Annotated[AnyPath, "The model's file."], encoder_folder: EncoderFolder = None
) -> "gpuroi.Model":
    """Read a model that `gpuroi.train` wrote. No code from the file is run.

    Returns
    -------
    The model, for `gpuroi.predict` or its own `predict`.
    """
    from gpuroi.models.model_file import load_model

    return load_model(plain_path("path", path), _path_or_none("encoder_folder", encoder_folder))


def load_results(folder: ResultFolder) -> "gpuroi.Results":
    """Open a folder's results, without its slides or its model.

    Returns
    -------
    Each slide's result.json as a dict, by name, in a list that also gives the folder's tables and plots.

    Examples
    --------
    >>> gpuroi.load_results("results").cases()  # doctest: +SKIP
    """
    from gpuroi.results.result import read_results

    if not (results := read_results(folder := plain_path("folder", folder))):
        raise UsageError(f"{folder}: no results here; give a folder that predict or measure wrote")
    return gpuroi.Results(folder, (result.as_dict() for result in results))
