"""From squares to a model, without the command line."""

import gpuroi
from gpuroi.app.server import Server
from gpuroi.jobs.demo.synthetic import write_pyramid
from tests.answering import NAMES, answer_all, drawn
from tests.app.browsing import ask
from tests.labelled import with_a_quick_default, without_a_cluster


def test_label_prints_its_address_and_returns_the_model_of_the_answers(tmp_path, monkeypatch, capsys):
    without_a_cluster(monkeypatch)
    with_a_quick_default(monkeypatch)
    monkeypatch.setattr(Server, "wait", lambda server: ask(server.url + "finish", {}))
    write_pyramid(slide := tmp_path / f"{NAMES[0]}.tif", drawn(NAMES[0])[0])
    project = tmp_path / "project"
    assert repr(gpuroi.suggest(slide, project, count=20)).startswith("<Suggestion: 20 squares added")
    assert gpuroi.label(slide, project, browser=False) is None
    assert capsys.readouterr().out.startswith("Open http://127.0.0.1:")

    answer_all(project)
    model = gpuroi.label(slide, project, browser=False)
    assert model.hash == gpuroi.load_model(project / "model.safetensors").hash
    assert repr(model).startswith(f"<Model {model.hash}: risp, Tumor") and len(repr(model)) < 120
