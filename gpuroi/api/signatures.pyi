# Written by `python -m gpuroi.api.stub` from the settings and the functions. Do not edit.
# fmt: off
# ruff: noqa

from collections.abc import Iterable, Mapping
from gpuroi.api.results import Results
from gpuroi.api.returned import Findings, FoundCores, Scores
from gpuroi.jobs.suggest.outcome import Suggestion
from gpuroi.models.base import Model
from gpuroi.ops.block_superpixels import block_superpixels
from gpuroi.ops.slic import slic
from numpy import ndarray
from os import PathLike
from pathlib import Path
from typing import Any, Literal

__all__ = ['Model', 'Results', 'Scores', 'block_superpixels', 'crossval', 'dearray', 'demo', 'doctor', 'evaluate', 'inspect', 'label', 'load_model', 'load_results', 'measure', 'predict', 'report', 'review', 'slic', 'suggest', 'train']

def crossval(
    images: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray],
    output: str | PathLike[str],
    *,
    labels: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray] | None = None,
    groups: str | PathLike[str] | Iterable[str | int] | None = None,
    folds: int = 8,
    tumor: str | int | Iterable[str | int] | None = (),
    ignore: str | int | Iterable[str | int] | None = (),
    unlabeled: Literal['negative', 'ignore'] | None = None,
    label_origin: Literal['auto', 'image', 'scan'] | None = 'auto',
    trust_predicted: bool | None = False,
    classes: str | Iterable[str] | Mapping[str, str | int] | None = (),
    method: Literal['risp', 'mroid'] | None = 'risp',
    preset: Literal['default', 'paper'] | None = 'default',
    samples: int | None = 200000,
    windows_per_slide: int | None = 32,
    backbone_file: str | PathLike[str] | None = None,
    encoder_folder: str | PathLike[str] | None = None,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    tile_size: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
    working_mpp: float | None = None,
    keep_coarser_mpp: bool | None = None,
    cell_px: int | None = None,
    compactness: float | None = None,
    iterations: int | None = None,
    outlines: Literal['tissue', 'superpixels'] | None = None,
    context: Literal['sf', 'bos', 'sbos', 'risp', 'correlogram', 'rgb-rings'] | None = None,
    radius_px: int | None = None,
    words: int | None = None,
    rings: int | None = None,
    levels: int | None = None,
    ring_growth: int | None = None,
    texture: Literal['none', 'patterns', 'coarse', 'full'] | None = None,
    backbone: Literal['auto', 'resnet18', 'none'] | None = None,
    fine_tune: bool | None = None,
    tuning_steps: int | None = None,
    encoder: str | PathLike[str] | None = None,
    windows_px: int | Iterable[int] | None = None,
    hidden_units: int | None = None,
    cost: float | None = None,
    restainings: int | None = None,
    dab: Literal['auto', 'fade', 'keep'] | None = None,
    blocks_px: int | Iterable[int] | None = None,
    smoothness: float | None = None,
    color_space: Literal['opponent', 'rgb'] | None = None,
    sweeps: int | None = None,
    patch_px: int | None = None,
    patch_overlap: float | None = None,
    pooling: Literal['inside', 'overlap'] | None = None,
    context_px: int | None = None,
    positive: Literal['majority', 'any'] | None = None,
    classifier: Literal['svm', 'forest'] | None = None,
    stain_weight: float | None = None,
) -> Scores | Any:
    """Score every slide or array with a model that has not seen its patient.

    The keywords from `working_mpp` on are settings of the method, as for `train`.

    Parameters
    ----------
    images
        Files, folders or slide lists; or RGB arrays of shape (height, width, 3), whose pixel size is
        `mpp`.
    output
        The folder for the scores.
    labels
        A label file, or a folder of them named like the images; further ones add corrections. Default:
        those beside the images. For arrays, a mask of booleans or whole numbers for each.
    groups
        A CSV with each slide's patient, in columns named slide and patient. For arrays, each one's
        patient.
    folds
        With fewer patients than this, each is left out in turn.
    tumor
        The class names or mask values that are tumor.
    ignore
        The class names or mask values to leave out.
    unlabeled
        What tissue outside every outline is. Default: decided per slide.
    label_origin
        Where the outlines' (0, 0) is on a slide scanned in part. Default: as their format has it.
    trust_predicted
        Take outlines that gpuroi predicted as labels. Default: False.
    classes
        The classes, as Tumor,Stroma, or with a mask's values, as Tumor=0,Stroma=1. Default: all drawn.
    method
        risp classifies every superpixel; mroid refines only around tumor. Default: 'risp'.
    preset
        The method's settings, which other options then change. Default: 'default'.
    samples
        About how many superpixels to learn from. From 100 to 10,000,000. Default: 200000.
    windows_per_slide
        The most squares of 1024 working pixels to sample from a slide, besides one for each outline.
        From 2 to 100,000. Default: 32.
    backbone_file
        ResNet-18's weights as safetensors, instead of a download.
    encoder_folder
        The files of encoder=, instead of a download.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    tile_size
        A tile's side in working pixels, rounded up to 256. Default: 4096, or twice that where memory
        and the amount of work allow. From 1 to 16,384.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.
    working_mpp
        (risp) The pixel size, in µm, that the model works at. From 0.05 to 20. Default: 1.1.
        (mroid) The pixel size, in µm, that the model works at. From 0.05 to 20. Default: 1.556.
    keep_coarser_mpp
        (risp) Work at the training slides' pixel size if that is coarser. Default: False.
        (mroid) Work at the training slides' pixel size if that is coarser. Default: False.
    cell_px
        (risp) The side of a superpixel's grid cell. From 4 to 64. Default: 16.
        (mroid) The side of a superpixel's grid cell. From 8 to 720. Default: 32.
    compactness
        (risp) SLIC's weight of distance against color. From 0.1 to 100. Default: 50.0.
        (mroid) The weight of distance against color. From 0.1 to 100. Default: 10.0.
    iterations
        (risp) SLIC iterations. From 1 to 20. Default: 2.
    outlines
        (risp) Whether outlines follow the tissue's edges, or those of the superpixels. Default:
        'tissue'.
    context
        (risp) How a superpixel's neighbors are described. Default: 'sf'.
    radius_px
        (risp) The radius of the context window. From 4 to 400. Default: 100.
    words
        (risp) The size of the codebook. From 2 to 256. Default: 200.
    rings
        (risp) The rings of the sbos and rgb-rings contexts. From 1 to 16. Default: 4.
    levels
        (risp) The levels of the risp context's pyramid. From 1 to 5. Default: 3.
    ring_growth
        (risp) How many rings each ring becomes on the next level. From 2 to 4. Default: 2.
    texture
        (risp) The texture histograms to use. Default: 'coarse'.
    backbone
        (risp) A pretrained network, for more features. Both auto and resnet18 are ResNet-18. Default:
        'auto'.
    fine_tune
        (risp) Train the backbone on the labels too. Only training needs PyTorch. Default: False.
    tuning_steps
        (risp) How long fine_tune=True trains. From 2 to 100,000. Default: 600.
    encoder
        (risp) A vision transformer, for more features: a folder, a repository on the hub, or phikon,
        phikon-v2, uni, uni2-h, virchow2, h-optimus-0, h-optimus-1, h0-mini, midnight.
    windows_px
        (risp) The standard deviations of the windows that pool texture. From 8 to 256. Default: (28,
        75).
    hidden_units
        (risp) The classifier's hidden units; 0 for a linear SVM. From 0 to 256. Default: 64.
    cost
        (risp) The SVM's cost, instead of a search for it. From 1e-08 to 10,000.
    restainings
        (risp) The most restained copies of a training image; a large set gets fewer. From 0 to 64.
        Default: 24.
        (mroid) Restained and refocused copies of each training image. From 0 to 16. Default: 3.
    dab
        (risp) Whether brown is faded to blue, so that negative tumor is found as well. With auto, it is
        for IHC. Default: 'auto'.
    blocks_px
        (mroid) The side of a block on each level, coarsest first. From 1 to 512. Default: (16, 4).
    smoothness
        (mroid) The weight of boundary length against color. From 0 to 100. Default: 6.0.
    color_space
        (mroid) Where blocks' colors are compared. Default: 'opponent'.
    sweeps
        (mroid) The most boundary sweeps on one level. From 1 to 200. Default: 8.
    patch_px
        (mroid) The side of a feature patch. From 8 to 200. Default: 16.
    patch_overlap
        (mroid) The share of a patch's side that the next covers. From 0 to 0.5. Default: 0.0.
    pooling
        (mroid) A superpixel averages the patches inside it, or all that overlap it. Default: 'overlap'.
    context_px
        (mroid) The radius of the surroundings that are described too; 0 for none. From 0 to 400.
        Default: 80.
    positive
        (mroid) A training superpixel is tumor if most of it is, or any. Default: 'majority'.
    classifier
        (mroid) What classifies a superpixel. Default: 'svm'.
    stain_weight
        (mroid) The SVM's weight of stain color against texture; color varies between labs. From 0 to 1.
        Default: 0.05.

    Returns
    -------
    What scores.json holds; None for a dry run.
    """

def dearray(
    slide: str | PathLike[str],
    output: str | PathLike[str],
    *,
    mpp: float | None = None,
) -> FoundCores:
    """Find and name the cores of a tissue microarray.

    Parameters
    ----------
    slide
        A TMA slide, or an overview image of one.
    output
        The GeoJSON file for the cores. A picture with their names goes beside it.
    mpp
        µm per pixel, if the file has none. Optional.

    Returns
    -------
    A list of the cores, with the missing ones.
    """

def demo(
    output: str | PathLike[str] = 'gpuroi-demo',
    *,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
) -> Results:
    """Draw synthetic slides, train and predict on them, and write the report.

    Parameters
    ----------
    output
        The folder for the demo's files.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.

    Returns
    -------
    The results, as from `gpuroi.predict`.
    """

def doctor(
) -> Findings:
    """Say which GPU packages work here, check the kernels against the CPU, and say what to install.

    Returns
    -------
    A list with each part's state, which prints as a table.
    """

def evaluate(
    images: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray],
    model: Model | str | PathLike[str],
    output: str | PathLike[str],
    *,
    labels: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray] | None = None,
    groups: str | PathLike[str] | Iterable[str | int] | None = None,
    encoder_folder: str | PathLike[str] | None = None,
    tumor: str | int | Iterable[str | int] | None = (),
    ignore: str | int | Iterable[str | int] | None = (),
    unlabeled: Literal['negative', 'ignore'] | None = None,
    label_origin: Literal['auto', 'image', 'scan'] | None = 'auto',
    trust_predicted: bool | None = False,
    classes: str | Iterable[str] | Mapping[str, str | int] | None = (),
    threshold: float | None = None,
    min_area: float | None = 0.0,
    allow_unfamiliar: bool | None = False,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    tile_size: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
) -> Scores | Any:
    """Predict labelled slides or arrays, and score the outlines.

    Parameters
    ----------
    images
        Files, folders or slide lists; or RGB arrays of shape (height, width, 3), whose pixel size is
        `mpp`.
    model
        A model, or its file.
    output
        The folder for the scores. The predictions go into its `predictions`.
    labels
        A label file, or a folder of them named like the images; further ones add corrections. Default:
        those beside the images. For arrays, a mask of booleans or whole numbers for each.
    groups
        A CSV with each slide's patient, in columns named slide and patient. For arrays, each one's
        patient.
    encoder_folder
        The files of the model's encoder, instead of the hub's.
    tumor
        The class names or mask values that are tumor.
    ignore
        The class names or mask values to leave out.
    unlabeled
        What tissue outside every outline is. Default: decided per slide.
    label_origin
        Where the outlines' (0, 0) is on a slide scanned in part. Default: as their format has it.
    trust_predicted
        Take outlines that gpuroi predicted as labels. Default: False.
    classes
        The classes, as Tumor,Stroma, or with a mask's values, as Tumor=0,Stroma=1. Default: all drawn.
    threshold
        The probability from which a pixel is tumor. Default: the model's. From 0.001 to 1.
    min_area
        Drop tumor regions under this many µm² (px² without a pixel size). From 0 to 1,000,000,000,000.
        Default: 0.0.
    allow_unfamiliar
        Measure and flag slides of an unexpected stain, instead of failing them. Default: False.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    tile_size
        A tile's side in working pixels, rounded up to 256. Default: 4096, or twice that where memory
        and the amount of work allow. From 1 to 16,384.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.

    Returns
    -------
    What scores.json holds; None for a dry run. A slide that fails is listed there.

    Raises
    ------
    InputError
        If a dry run finds a slide that would fail, or if all fail and `output` has earlier scores.
    """

def inspect(
    file: str | PathLike[str],
) -> dict[str, Any]:
    """Give a slide's size and levels, an annotation file's classes and areas, or a model's settings.

    Parameters
    ----------
    file
        A slide, a mask, an annotation file or a model.

    Returns
    -------
    The facts. `kind` says which of these the file is.
    """

def label(
    slides: str | PathLike[str] | Iterable[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    model: Model | str | PathLike[str] | None = None,
    classes: str | Iterable[str] | Mapping[str, str | int] | None = (),
    working_mpp: float | None = None,
    backbone: Literal['auto', 'resnet18', 'none'] | None = None,
    backbone_file: str | PathLike[str] | None = None,
    dab: Literal['auto', 'fade', 'keep'] | None = None,
    encoder: str | PathLike[str] | None = None,
    encoder_folder: str | PathLike[str] | None = None,
    port: int | None = None,
    browser: bool | None = True,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
) -> Model | None:
    """Make a model by answering squares in the browser, one key each. Call it again to go on.

    It prints the page's address, and waits for Finish there. Interrupting it loses no answer.

    Parameters
    ----------
    slides
        Files, folders or slide lists.
    output
        The project's folder.
    model
        A model to start from, or its file.
    classes
        The classes to answer with, as Tumor,Stroma. Default: Tumor,Other.
    working_mpp
        The pixel size, in µm, that the model works at. From 0.05 to 20.
    backbone
        A pretrained network, for more features. Both auto and resnet18 are ResNet-18.
    backbone_file
        ResNet-18's weights as safetensors, instead of a download.
    dab
        Whether brown is faded to blue, so that negative tumor is found as well. With auto, it is for
        IHC.
    encoder
        A vision transformer, for more features: a folder, a repository on the hub, or phikon,
        phikon-v2, uni, uni2-h, virchow2, h-optimus-0, h-optimus-1, h0-mini, midnight.
    encoder_folder
        The files of encoder=, instead of a download.
    port
        The port on this machine's loopback address. Default: a free one. From 1 to 65,535.
    browser
        Open the page in this machine's browser, where it has a screen. Default: True.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.

    Returns
    -------
    The model, which is also in the project as model.safetensors; None if there are too few answers.

    Examples
    --------
    >>> model = gpuroi.label("slides", "project", classes=["Tumor", "Stroma"])  # doctest: +SKIP
    """

def load_model(
    path: str | PathLike[str],
    encoder_folder: str | PathLike[str] | None = None,
) -> Model:
    """Read a model that `gpuroi.train` wrote. No code from the file is run.

    Parameters
    ----------
    path
        The model's file.
    encoder_folder
        The files of the model's encoder, instead of the hub's.

    Returns
    -------
    The model, for `gpuroi.predict` or its own `predict`.
    """

def load_results(
    folder: str | PathLike[str],
) -> Results:
    """Open a folder's results, without its slides or its model.

    Parameters
    ----------
    folder
        A folder that `predict` or `measure` wrote.

    Returns
    -------
    Each slide's result.json as a dict, by name, in a list that also gives the folder's tables and plots.

    Examples
    --------
    >>> gpuroi.load_results("results").cases()  # doctest: +SKIP
    """

def measure(
    slides: str | PathLike[str] | Iterable[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    ihc: Literal['nuclear', 'area'] | None = None,
    cell_size: float | None = 8.0,
    dab_cuts: float | Iterable[float] | None = (),
    regions: str | PathLike[str] | None = None,
    tma: bool | None = False,
    tma_map: str | PathLike[str] | None = None,
    tma_orientation: Literal['as-is', 'flip-horizontal', 'flip-vertical', 'rotate-90', 'rotate-180', 'rotate-270', 'transpose', 'transverse'] | None = None,
    export: Literal['asap', 'mask', 'clam', 'trident', 'cells'] | Iterable[Literal['asap', 'mask', 'clam', 'trident', 'cells']] | None = (),
    patch_size: int | None = 256,
    patch_magnification: float | None = 20.0,
    patch_min_tumor: float | None = 0.5,
    allow_unfamiliar: bool | None = False,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    tile_size: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
) -> Results:
    """Measure tissue, cores, regions and IHC without a model. Exports are of the tissue.

    Parameters
    ----------
    slides
        Files, folders or slide lists.
    output
        The folder for the results.
    ihc
        Score DAB: in nuclei (ER, PR, Ki-67, p53), or by area (membranes and cytoplasm).
    cell_size
        A typical nucleus's diameter in µm. From 4 to 20. Default: 8.0.
    dab_cuts
        The DAB densities from which staining is 1+, 2+ and 3+. Default: 0.15 to 0.3, by the slide's
        strong DAB, then 0.4 and 0.6. From 0.01 to 2.5.
    regions
        Work only inside these outlines: a file, or a folder of files named after the slides.
    tma
        Find the cores of a tissue microarray and report each one. Default: False.
    tma_map
        A CSV or TSV grid of case ids, or a folder of them named after the slides.
    tma_orientation
        How to turn the map to lay it over the image (clockwise).
    export
        Also write these, separated by commas.
    patch_size
        A patch's side, in pixels at patch_magnification=. From 16 to 8,192. Default: 256.
    patch_magnification
        The patches' magnification; 20 is 0.5 µm/px. From 0.5 to 100. Default: 20.0.
    patch_min_tumor
        The least share of a patch that is tumor, or without a model tissue. From 0 to 1. Default: 0.5.
    allow_unfamiliar
        Measure and flag slides of an unexpected stain, instead of failing them. Default: False.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    tile_size
        A tile's side in working pixels, rounded up to 256. Default: 4096, or twice that where memory
        and the amount of work allow. From 1 to 16,384.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.

    Returns
    -------
    The results, as from `gpuroi.predict`.

    Examples
    --------
    >>> gpuroi.measure("tmas", "out", tma=True, tma_map="maps", ihc="nuclear").cases()  # doctest: +SKIP
    """

def predict(
    slides: str | PathLike[str] | Iterable[str | PathLike[str]],
    model: Model | str | PathLike[str],
    output: str | PathLike[str],
    *,
    encoder_folder: str | PathLike[str] | None = None,
    threshold: float | None = None,
    min_area: float | None = 0.0,
    allow_unfamiliar: bool | None = False,
    ihc: Literal['nuclear', 'area'] | None = None,
    cell_size: float | None = 8.0,
    dab_cuts: float | Iterable[float] | None = (),
    regions: str | PathLike[str] | None = None,
    tma: bool | None = False,
    tma_map: str | PathLike[str] | None = None,
    tma_orientation: Literal['as-is', 'flip-horizontal', 'flip-vertical', 'rotate-90', 'rotate-180', 'rotate-270', 'transpose', 'transverse'] | None = None,
    export: Literal['asap', 'mask', 'clam', 'trident', 'cells'] | Iterable[Literal['asap', 'mask', 'clam', 'trident', 'cells']] | None = (),
    patch_size: int | None = 256,
    patch_magnification: float | None = 20.0,
    patch_min_tumor: float | None = 0.5,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    tile_size: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
) -> Results:
    """Outline the tumor in slides, and write the results, a summary and a report to a folder.

    Slides that are finished there already are skipped. A slide that fails raises nothing: see its result.

    Parameters
    ----------
    slides
        Files, folders or slide lists.
    model
        A model, or its file.
    output
        The folder for the results.
    encoder_folder
        The files of the model's encoder, instead of the hub's.
    threshold
        The probability from which a pixel is tumor. Default: the model's. From 0.001 to 1.
    min_area
        Drop tumor regions under this many µm² (px² without a pixel size). From 0 to 1,000,000,000,000.
        Default: 0.0.
    allow_unfamiliar
        Measure and flag slides of an unexpected stain, instead of failing them. Default: False.
    ihc
        Score DAB: in nuclei (ER, PR, Ki-67, p53), or by area (membranes and cytoplasm).
    cell_size
        A typical nucleus's diameter in µm. From 4 to 20. Default: 8.0.
    dab_cuts
        The DAB densities from which staining is 1+, 2+ and 3+. Default: 0.15 to 0.3, by the slide's
        strong DAB, then 0.4 and 0.6. From 0.01 to 2.5.
    regions
        Work only inside these outlines: a file, or a folder of files named after the slides.
    tma
        Find the cores of a tissue microarray and report each one. Default: False.
    tma_map
        A CSV or TSV grid of case ids, or a folder of them named after the slides.
    tma_orientation
        How to turn the map to lay it over the image (clockwise).
    export
        Also write these, separated by commas.
    patch_size
        A patch's side, in pixels at patch_magnification=. From 16 to 8,192. Default: 256.
    patch_magnification
        The patches' magnification; 20 is 0.5 µm/px. From 0.5 to 100. Default: 20.0.
    patch_min_tumor
        The least share of a patch that is tumor, or without a model tissue. From 0 to 1. Default: 0.5.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    tile_size
        A tile's side in working pixels, rounded up to 256. Default: 4096, or twice that where memory
        and the amount of work allow. From 1 to 16,384.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.

    Returns
    -------
    Each slide's result.json as a dict, in a list that also gives the folder's tables and plots.
    A dry run gives only the slides that would fail.

    Examples
    --------
    >>> results = gpuroi.predict("slides", "model.safetensors", "out", workers=4)  # doctest: +SKIP
    >>> failed = [result["slide"] for result in results if result["status"] == "failed"]  # doctest: +SKIP
    """

def report(
    folder: str | PathLike[str],
    *,
    zip: str | PathLike[str] | None = None,
) -> Path:
    """Build report.html and the tables over all slides again from a folder's results.

    Parameters
    ----------
    folder
        A folder of results or scores.
    zip
        Write this ZIP file to pass on instead: the results, without any path.

    Returns
    -------
    The report's path, or the ZIP file's.
    """

def review(
    folder: str | PathLike[str],
    *,
    slides: str | PathLike[str] | Iterable[str | PathLike[str]] | None = None,
    port: int | None = None,
    browser: bool | None = True,
) -> None:
    """Look at each result over its slide in the browser, and accept, reject or correct it.

    It prints the page's address, and waits for Finish there. The folder's tables then show the verdicts.

    Parameters
    ----------
    folder
        A folder that `predict` or `measure` wrote.
    slides
        Where the slides are now, if they have moved.
    port
        The port on this machine's loopback address. Default: a free one. From 1 to 65,535.
    browser
        Open the page in this machine's browser, where it has a screen. Default: True.
    """

def suggest(
    slides: str | PathLike[str] | Iterable[str | PathLike[str]],
    output: str | PathLike[str],
    *,
    model: Model | str | PathLike[str] | None = None,
    count: int | None = 50,
    classes: str | Iterable[str] | Mapping[str, str | int] | None = (),
    working_mpp: float | None = None,
    backbone: Literal['auto', 'resnet18', 'none'] | None = None,
    backbone_file: str | PathLike[str] | None = None,
    dab: Literal['auto', 'fade', 'keep'] | None = None,
    encoder: str | PathLike[str] | None = None,
    encoder_folder: str | PathLike[str] | None = None,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
) -> Suggestion | Any:
    """Add squares to answer to a project, and make a model from those that have an answer.

    Parameters
    ----------
    slides
        Files, folders or slide lists.
    output
        The project's folder.
    model
        A model to start from, or its file.
    count
        How many squares to add. With 0, only the model is refitted. From 0 to 1,000. Default: 50.
    classes
        The classes to answer with, as Tumor,Stroma. Default: Tumor,Other.
    working_mpp
        The pixel size, in µm, that the model works at. From 0.05 to 20.
    backbone
        A pretrained network, for more features. Both auto and resnet18 are ResNet-18.
    backbone_file
        ResNet-18's weights as safetensors, instead of a download.
    dab
        Whether brown is faded to blue, so that negative tumor is found as well. With auto, it is for
        IHC.
    encoder
        A vision transformer, for more features: a folder, a repository on the hub, or phikon,
        phikon-v2, uni, uni2-h, virchow2, h-optimus-0, h-optimus-1, h0-mini, midnight.
    encoder_folder
        The files of encoder=, instead of a download.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.

    Returns
    -------
    The squares that were `added`, and the `model` with its `score`; None for a dry run.

    Examples
    --------
    >>> gpuroi.suggest("slides", "project", count=100)  # doctest: +SKIP
    """

def train(
    images: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray],
    output: str | PathLike[str] | None = None,
    *,
    labels: str | PathLike[str] | Iterable[str | PathLike[str] | ndarray] | None = None,
    groups: str | PathLike[str] | Iterable[str | int] | None = None,
    tumor: str | int | Iterable[str | int] | None = (),
    ignore: str | int | Iterable[str | int] | None = (),
    unlabeled: Literal['negative', 'ignore'] | None = None,
    label_origin: Literal['auto', 'image', 'scan'] | None = 'auto',
    trust_predicted: bool | None = False,
    classes: str | Iterable[str] | Mapping[str, str | int] | None = (),
    method: Literal['risp', 'mroid'] | None = 'risp',
    preset: Literal['default', 'paper'] | None = 'default',
    samples: int | None = 200000,
    windows_per_slide: int | None = 32,
    backbone_file: str | PathLike[str] | None = None,
    encoder_folder: str | PathLike[str] | None = None,
    mpp: float | None = None,
    device: Literal['auto', 'cpu', 'cuda'] | None = 'auto',
    workers: int | None = None,
    tile_size: int | None = None,
    reader: Literal['auto', 'cucim', 'tifffile', 'openslide'] | None = 'auto',
    scheduler: str | None = None,
    seed: int | None = 0,
    dry_run: bool | None = False,
    working_mpp: float | None = None,
    keep_coarser_mpp: bool | None = None,
    cell_px: int | None = None,
    compactness: float | None = None,
    iterations: int | None = None,
    outlines: Literal['tissue', 'superpixels'] | None = None,
    context: Literal['sf', 'bos', 'sbos', 'risp', 'correlogram', 'rgb-rings'] | None = None,
    radius_px: int | None = None,
    words: int | None = None,
    rings: int | None = None,
    levels: int | None = None,
    ring_growth: int | None = None,
    texture: Literal['none', 'patterns', 'coarse', 'full'] | None = None,
    backbone: Literal['auto', 'resnet18', 'none'] | None = None,
    fine_tune: bool | None = None,
    tuning_steps: int | None = None,
    encoder: str | PathLike[str] | None = None,
    windows_px: int | Iterable[int] | None = None,
    hidden_units: int | None = None,
    cost: float | None = None,
    restainings: int | None = None,
    dab: Literal['auto', 'fade', 'keep'] | None = None,
    blocks_px: int | Iterable[int] | None = None,
    smoothness: float | None = None,
    color_space: Literal['opponent', 'rgb'] | None = None,
    sweeps: int | None = None,
    patch_px: int | None = None,
    patch_overlap: float | None = None,
    pooling: Literal['inside', 'overlap'] | None = None,
    context_px: int | None = None,
    positive: Literal['majority', 'any'] | None = None,
    classifier: Literal['svm', 'forest'] | None = None,
    stain_weight: float | None = None,
) -> Model | Any:
    """Train a model on labelled slides, or on arrays with their masks.

    The keywords from `working_mpp` on are settings of the method that they name, and change its preset.
    The defaults given for them are those of the preset "default".

    Parameters
    ----------
    images
        Files, folders or slide lists; or RGB arrays of shape (height, width, 3), whose pixel size is
        `mpp`.
    output
        The model file to write, if any.
    labels
        A label file, or a folder of them named like the images; further ones add corrections. Default:
        those beside the images. For arrays, a mask of booleans or whole numbers for each.
    groups
        A CSV with each slide's patient, in columns named slide and patient. For arrays, each one's
        patient.
    tumor
        The class names or mask values that are tumor.
    ignore
        The class names or mask values to leave out.
    unlabeled
        What tissue outside every outline is. Default: decided per slide.
    label_origin
        Where the outlines' (0, 0) is on a slide scanned in part. Default: as their format has it.
    trust_predicted
        Take outlines that gpuroi predicted as labels. Default: False.
    classes
        The classes, as Tumor,Stroma, or with a mask's values, as Tumor=0,Stroma=1. Default: all drawn.
    method
        risp classifies every superpixel; mroid refines only around tumor. Default: 'risp'.
    preset
        The method's settings, which other options then change. Default: 'default'.
    samples
        About how many superpixels to learn from. From 100 to 10,000,000. Default: 200000.
    windows_per_slide
        The most squares of 1024 working pixels to sample from a slide, besides one for each outline.
        From 2 to 100,000. Default: 32.
    backbone_file
        ResNet-18's weights as safetensors, instead of a download.
    encoder_folder
        The files of encoder=, instead of a download.
    mpp
        The input's µm per pixel, for files that state no believable one. From 0.01 to 100.
    device
        Where the kernels run. Default: 'auto'.
    workers
        Worker processes. Default: up to one per core, as far as memory allows. GPUs are shared among
        them. From 1 to 1,024.
    tile_size
        A tile's side in working pixels, rounded up to 256. Default: 4096, or twice that where memory
        and the amount of work allow. From 1 to 16,384.
    reader
        What reads the slides. With cucim on a GPU, the pixels may differ slightly. Default: 'auto'.
    scheduler
        A running Dask scheduler: its address or its scheduler file.
    seed
        The seed of every random choice. From 0 to 2,147,483,647. Default: 0.
    dry_run
        Say what would be done, and write nothing. Default: False.
    working_mpp
        (risp) The pixel size, in µm, that the model works at. From 0.05 to 20. Default: 1.1.
        (mroid) The pixel size, in µm, that the model works at. From 0.05 to 20. Default: 1.556.
    keep_coarser_mpp
        (risp) Work at the training slides' pixel size if that is coarser. Default: False.
        (mroid) Work at the training slides' pixel size if that is coarser. Default: False.
    cell_px
        (risp) The side of a superpixel's grid cell. From 4 to 64. Default: 16.
        (mroid) The side of a superpixel's grid cell. From 8 to 720. Default: 32.
    compactness
        (risp) SLIC's weight of distance against color. From 0.1 to 100. Default: 50.0.
        (mroid) The weight of distance against color. From 0.1 to 100. Default: 10.0.
    iterations
        (risp) SLIC iterations. From 1 to 20. Default: 2.
    outlines
        (risp) Whether outlines follow the tissue's edges, or those of the superpixels. Default:
        'tissue'.
    context
        (risp) How a superpixel's neighbors are described. Default: 'sf'.
    radius_px
        (risp) The radius of the context window. From 4 to 400. Default: 100.
    words
        (risp) The size of the codebook. From 2 to 256. Default: 200.
    rings
        (risp) The rings of the sbos and rgb-rings contexts. From 1 to 16. Default: 4.
    levels
        (risp) The levels of the risp context's pyramid. From 1 to 5. Default: 3.
    ring_growth
        (risp) How many rings each ring becomes on the next level. From 2 to 4. Default: 2.
    texture
        (risp) The texture histograms to use. Default: 'coarse'.
    backbone
        (risp) A pretrained network, for more features. Both auto and resnet18 are ResNet-18. Default:
        'auto'.
    fine_tune
        (risp) Train the backbone on the labels too. Only training needs PyTorch. Default: False.
    tuning_steps
        (risp) How long fine_tune=True trains. From 2 to 100,000. Default: 600.
    encoder
        (risp) A vision transformer, for more features: a folder, a repository on the hub, or phikon,
        phikon-v2, uni, uni2-h, virchow2, h-optimus-0, h-optimus-1, h0-mini, midnight.
    windows_px
        (risp) The standard deviations of the windows that pool texture. From 8 to 256. Default: (28,
        75).
    hidden_units
        (risp) The classifier's hidden units; 0 for a linear SVM. From 0 to 256. Default: 64.
    cost
        (risp) The SVM's cost, instead of a search for it. From 1e-08 to 10,000.
    restainings
        (risp) The most restained copies of a training image; a large set gets fewer. From 0 to 64.
        Default: 24.
        (mroid) Restained and refocused copies of each training image. From 0 to 16. Default: 3.
    dab
        (risp) Whether brown is faded to blue, so that negative tumor is found as well. With auto, it is
        for IHC. Default: 'auto'.
    blocks_px
        (mroid) The side of a block on each level, coarsest first. From 1 to 512. Default: (16, 4).
    smoothness
        (mroid) The weight of boundary length against color. From 0 to 100. Default: 6.0.
    color_space
        (mroid) Where blocks' colors are compared. Default: 'opponent'.
    sweeps
        (mroid) The most boundary sweeps on one level. From 1 to 200. Default: 8.
    patch_px
        (mroid) The side of a feature patch. From 8 to 200. Default: 16.
    patch_overlap
        (mroid) The share of a patch's side that the next covers. From 0 to 0.5. Default: 0.0.
    pooling
        (mroid) A superpixel averages the patches inside it, or all that overlap it. Default: 'overlap'.
    context_px
        (mroid) The radius of the surroundings that are described too; 0 for none. From 0 to 400.
        Default: 80.
    positive
        (mroid) A training superpixel is tumor if most of it is, or any. Default: 'majority'.
    classifier
        (mroid) What classifies a superpixel. Default: 'svm'.
    stain_weight
        (mroid) The SVM's weight of stain color against texture; color varies between labs. From 0 to 1.
        Default: 0.05.

    Returns
    -------
    The model, whose `training["held_out"]` has its scores; None for a dry run.

    Examples
    --------
    >>> model = gpuroi.train("slides", "model.safetensors", labels="outlines")  # doctest: +SKIP
    >>> model = gpuroi.train([rgb_a, rgb_b], labels=[mask_a, mask_b], mpp=0.5)  # doctest: +SKIP
    """
