"""Results as AnnData and SpatialData. They need the extra `spatialdata`."""

# ruff: noqa: F811
import numpy as np
import pytest
import tifffile

import gpuroi
from gpuroi.errors import UsageError
from tests.api.test_cells import results  # noqa: F401
from tests.jobs.predict.test_ihc import MPP, drawn
from tests.jobs.predicting import slide_at

spatialdata = pytest.importorskip("spatialdata")


def test_the_cells_of_all_slides_are_one_table_that_can_be_stored(results, tmp_path):
    results.to_anndata().write_h5ad(tmp_path / "cells.h5ad")
    table, cells = pytest.importorskip("anndata").read_h5ad(tmp_path / "cells.h5ad"), results.cells()
    assert table.obs["slide"].tolist() == cells["slide"].tolist() and set(cells["slide"]) == {"007", "NA"}
    assert np.array_equal(table[:, "dab"].X[:, 0], cells["dab"])
    assert np.array_equal(table.obsm["spatial"], cells[["x", "y"]])
    assert results.to_anndata("NA").obs["scored"].sum() == len(results.cells("NA"))


def test_outlines_cells_and_maps_lie_on_one_another_after_storing(results, tmp_path):
    assert any(results["007"]["bounds_offset"])
    results.to_spatialdata("007").write(tmp_path / "007.zarr")
    data = spatialdata.read_zarr(tmp_path / "007.zarr")
    assert set(data.images) == {"thumbnail", "probability"} and data.attrs["gpuroi"]["slide"] == "007"
    assert set(data.shapes) == {"outlines", "tissue", "zones", "cells"}
    assert data["probability"].c.values.tolist() == ["Tumor", "Stroma"]
    assert np.array_equal(data["probability"], tifffile.imread(results.folder / "007/classes.ome.tif"))

    to_pixels = spatialdata.transformations.get_transformation(data["probability"]).inverse()
    places, table = data["table"].obsm["spatial"], data["table"].obs
    x, y, _ = (to_pixels.to_affine_matrix(("x", "y"), ("x", "y")) @ [*places.T, np.ones(len(places))]).astype(
        int
    )
    assert np.array_equal(data["probability"].values[0, y, x] >= 128, table["scored"])
    nuclei = data["cells"].loc[table["cell"]]
    assert abs(nuclei.centroid.get_coordinates().to_numpy() - places).max() < 2


def test_a_slide_gives_what_it_has(results, tmp_path):
    plain = results.to_spatialdata("plain")
    assert (list(plain.images), list(plain.shapes), list(plain.tables)) == (["thumbnail"], ["tissue"], [])
    with pytest.raises(UsageError, match="there are 3 slides"):
        results.to_spatialdata()
    slide = slide_at(tmp_path / "a.tif", mpp=MPP, rgb=drawn())
    stained = gpuroi.measure(slide, tmp_path / "out", ihc="area", device="cpu").to_spatialdata()
    assert np.array_equal(stained["dab"][0], tifffile.imread(tmp_path / "out/a/dab.ome.tif"))
    assert spatialdata.get_extent(stained["dab"])["x"][1] == pytest.approx(drawn().shape[1], abs=5)
