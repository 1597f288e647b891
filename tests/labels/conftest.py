import pytest

from gpuroi.labels.loading import load_labels
from gpuroi.settings.labels import LabelRules
from gpuroi.slides.finding import SlideRef
from gpuroi.slides.opening import Level, SlideInfo


@pytest.fixture
def load(tmp_path):
    """The labels of slides with one-letter names, from files beside them or in the folders `labels`."""
    (tmp_path / "fixes").mkdir()

    def load(names="a", size=(100, 100), offset=(0, 0), mpp=None, column=None, need_tumor=True, **rules):
        slides = [
            SlideRef(tmp_path / f"{name}.svs", name, unlabeled=(column or {}).get(name)) for name in names
        ]
        infos = [SlideInfo(slide.path, *size, mpp, (Level(*size, 1),), "", offset) for slide in slides]
        found = load_labels(slides, infos, LabelRules(**rules), need_tumor)
        return found if len(names) > 1 else found[0]

    return load
