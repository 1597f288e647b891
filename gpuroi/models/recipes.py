"""From a method's name and a user's options to its settings and its trainer."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from gpuroi.errors import Message, UsageError, worded
from gpuroi.models.base import Trainer
from gpuroi.models.mroid import MroidTrainer
from gpuroi.models.slic.training import SlicTrainer
from gpuroi.settings import mroid, slic
from gpuroi.settings.fields import option_fields, option_name


def choose_settings(method: str, preset: str, changes: dict[str, Any]) -> Any:
    """Refuses any change that would change nothing."""
    settings = mroid.PRESETS[preset] if method == "mroid" else slic.PRESETS[preset]
    if foreign := changes.keys() - {declared.name for declared in option_fields(settings)}:
        names = Message(", ").join(map(option_name, sorted(foreign)))
        raise UsageError(worded("{method=%s} has no setting %s", method, names))
    if "working_mpp" in changes:
        changes = {"keep_coarser_mpp": False, **changes}
    settings = replace(settings, **changes)
    for name in sorted(changes.keys() & settings.idle.keys()):
        option = worded("{" + name + "=True}") if changes[name] is True else option_name(name)
        raise UsageError(option + " does nothing with " + settings.idle[name], "leave it out")
    return settings


def trainer_for(
    method: str, settings: Any, backbone_file: Path | None = None, encoder_folder: Path | None = None
) -> Trainer:
    if encoder_folder and not getattr(settings, "encoder", None):
        raise UsageError(worded("{encoder_folder=} does nothing without {encoder=}"), "leave it out")
    if method == "risp":
        return SlicTrainer.loaded(settings, backbone_file, encoder_folder)
    if backbone_file:
        raise UsageError(worded("{method=%s} has no setting {backbone_file=}", method))
    return MroidTrainer(settings)
