import unicodedata

import pytest

from gpuroi.errors import InputError, UsageError
from gpuroi.slides.finding import SlideRef, find_slides, fingerprint, match_by_name, pixel_size, read_groups
from gpuroi.slides.opening import Level, SlideInfo, open_slide
from gpuroi.slides.parts import ANNOTATION_SUFFIXES


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    return [SlideRef.of(folder / name) for name in names]


@pytest.mark.parametrize("export", [None, "a.ome.tiff", "out/A.tif", "a.vsi - 20x_01.ome.tif"])
@pytest.mark.parametrize("pattern", [None, "*", "**/*.*"])
def test_a_vsi_counts_once_and_its_export_takes_its_place(tmp_path, export, pattern):
    touch(
        tmp_path, "a.vsi", "a.jpg", "_a_/stack1/frame_t.tif", "_a_/stack10002/frame_t.tif", export or "a.vsi"
    )
    slides, _ = find_slides(tmp_path.glob(pattern) if pattern else tmp_path)
    assert [slide.path for slide in slides] == [tmp_path / (export or "a.vsi")]


def test_the_tiles_of_a_deep_zoom_image_are_no_slides(tmp_path):
    touch(tmp_path, "a.dzi", "a_files/0/0_0.jpg", "a_files/1/0_0.jpg", "b_files/c.jpg")
    assert sorted(slide.name for slide in find_slides(tmp_path)[0]) == ["a", "c"]


def test_ndp_view_s_file_serves_only_where_there_is_no_other(tmp_path):
    slides = touch(tmp_path, "a.ndpi", "b.ndpi", "a.ndpi.ndpa", "b.ndpi.ndpa", "b.geojson")[:2]
    found = match_by_name(slides, tmp_path, ANNOTATION_SUFFIXES)
    assert [found[name].name for name in "ab"] == ["a.ndpi.ndpa", "b.geojson"]


def test_a_messy_folder_gives_each_slide_once_and_a_reason_for_the_rest(tmp_path):
    touch(tmp_path, "a.svs", "sub/B.NDPI", "c.mrxs", "d/1.dcm", "d/2.dcm", "e.ome.tif", "f.jpg", "g.1.png")
    passed_over = ["._a.svs", "a_mask.png", "a.jpg", "a.geojson", "f.png", "sub/Thumbs.db"]
    touch(
        tmp_path,
        *passed_over,
        "c/Slidedat.ini",
        "c/x.jpg",
        "masks/a.png",
        "out/a/result.json",
        "out/a/overlay.jpg",
    )
    (tmp_path / "z.svs").symlink_to(tmp_path / "a.svs")
    (tmp_path / "sub/loop").symlink_to(tmp_path)
    slides, skipped = find_slides([tmp_path, tmp_path / "d/2.dcm"])
    assert sorted(slide.name for slide in slides) == ["B", "a", "c", "d", "e", "f", "g.1"]
    assert {str(path.relative_to(tmp_path)) for path, _ in skipped} == {
        *passed_over,
        "c",
        "masks",
        "out/a",
        "z.svs",
        "d",
    }


def test_files_from_a_shell_pattern_are_sorted_out_like_a_folder(tmp_path):
    touch(tmp_path, "a.svs", "a.geojson", "a_mask.png", "b.jpg", "b.png")
    assert [slide.path.name for slide in find_slides(sorted(tmp_path.iterdir()))[0]] == ["a.svs", "b.jpg"]


def test_pictures_of_the_label_beside_a_slide_are_no_slides(tmp_path):
    slides = [
        "a.svs",
        "b.png",
        "d/1.dcm",
        "macrophage.jpg",
        "tma_overview.png",
        "e/liver_macro.jpg",
        "f_label.svs",
    ]
    pictures = [
        *(
            "a_label.jpg",
            "A_MACRO.JPG",
            "a.label.png",
            "a.svs.thumbnail.jpeg",
            "a - Overview.tif",
            "b_thumb.png",
        ),
        *(
            "label_a.jpg",
            "a_label_image.tiff",
            "d_label.jpg",
            "d/label.png",
            "renamed-label.jpg",
            "a_map.jpg",
        ),
    ]
    touch(tmp_path, *slides, *pictures)
    for inputs in (tmp_path, [tmp_path / name for name in slides + pictures]):
        found, skipped = find_slides(inputs)
        assert sorted(str(ref.path.relative_to(tmp_path)) for ref in found) == sorted(
            {*slides, "d"} - {"d/1.dcm"}
        )
        assert {str(path.relative_to(tmp_path)) for path, _ in skipped} == set(pictures)
        assert dict(skipped)[tmp_path / "a_label.jpg"] == "the label picture of a.svs"
    assert find_slides(tmp_path / "a - Overview.tif")[0][0].name == "a - Overview"


def test_whatever_looks_like_a_slide_is_found_so_that_it_fails_by_name(tmp_path):
    touch(
        tmp_path,
        "a.svs.zip",
        "b.svs",
        "b.svs.gz",
        "b.svs.md5",
        "c/Slidedat.ini",
        "d.zarr/0/0",
        "e.mds",
        "f.n5/0",
    )
    touch(tmp_path, "g/zarr.json", "h.geojson.gz", "README")
    (tmp_path / "1007").write_bytes(b"II*\0")
    slides = find_slides(tmp_path)[0]
    assert [ref.name for ref in slides] == ["1007", "a.svs.zip", "b", "c", "d", "e", "f", "g"]
    for ref in slides:
        with pytest.raises(InputError, match=ref.path.name):
            open_slide(ref.path)


def test_two_slides_with_one_name_are_refused_before_any_work(tmp_path):
    touch(tmp_path, "x/a.svs", "y/A.tif")
    with pytest.raises(UsageError, match="same name"):
        find_slides([tmp_path])


def test_a_missing_path_or_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(UsageError, match="no such file"):
        find_slides([tmp_path / "a.svs"])
    with pytest.raises(UsageError, match="no slide"):
        find_slides([tmp_path])


@pytest.mark.parametrize(
    "text",
    [
        "path,MPP (µm/px),unlabelled,case\nslides/e\u0301 a.svs,0.25,ignore,7\nslides/b.svs\n",
        "path,mpp,unlabeled,patient\nslides/é a.svs,0.25,ignore,7\nslides/b.svs,,,\n",
        "\ufeffPath;MPP;Unlabeled;Patient\r\nslides\\é a.svs;0,25;Ignore;7\r\nslides\\b.svs;NA;;\r\n;;;\r\n",
        'Title\n\npatient\tmpp\tunlabeled\tpath\n7\t.25\tignore\t"slides/é a.svs"\n\t\t\tslides/b.svs',
    ],
)
def test_a_slide_list_reads_alike_however_it_was_saved(tmp_path, text):
    first, second = touch(tmp_path, "slides/é a.svs", "slides/b.svs")
    (tmp_path / "list.csv").write_bytes(text.encode())
    assert find_slides(tmp_path / "list.csv")[0] == [
        SlideRef(first.path, "é a", 0.25, "ignore", "7", "7"),
        second,
    ]


@pytest.mark.parametrize(
    "heading", ["Patient No", "Pat-ID", "patient_number", "Patient #", "PatientID", "Case Nr."]
)
def test_the_patient_may_have_many_headings_and_other_columns_are_named(tmp_path, caplog, heading):
    slides = touch(tmp_path, "a.svs")
    (tmp_path / "list.csv").write_text(f"Path,{heading},Marker,Histo code,mpp\na.svs,7,ER,x,1.5E+00\n")
    [found] = find_slides(tmp_path / "list.csv")[0]
    assert (found.patient, found.group, found.marker, found.mpp) == ("7", "7", "ER", 1.5)
    assert "list.csv: these columns are not used: histo_code\n" in caplog.text
    (tmp_path / "groups.csv").write_text(f"Slide name,{heading},Age\nD:\\Scans\\a.svs,7,60\n")
    assert read_groups(tmp_path / "groups.csv", slides) == ["7"]
    assert "groups.csv: these columns are not used: age\n" in caplog.text


def test_a_plain_list_keeps_a_missing_slide_so_that_it_fails_alone(tmp_path):
    (slide,) = touch(tmp_path, "a, b.svs")
    (tmp_path / "list.txt").write_text(f'# batch 1\n"{slide.path}"\n\ngone.svs\n')
    assert [slide.name for slide in find_slides(tmp_path / "list.txt")[0]] == ["a, b", "gone"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("path,mpp\na.svs,40x", "line 2: the mpp"),
        ("path\na.svs\0", "garbled"),
        ("path,unlabeled\na.svs,yes", "negative or ignore"),
        ("file,mpp\na.svs,1", "a column named path"),
        ("path,mpp\na.svs,1\na.svs,2", "twice"),
    ],
)
def test_a_wrong_list_is_refused_with_its_cause(tmp_path, text, cause):
    touch(tmp_path, "a.svs")
    (tmp_path / "list.csv").write_text(text)
    with pytest.raises(UsageError, match=cause):
        find_slides(tmp_path / "list.csv")


def test_the_list_overrides_the_file_and_the_option_only_fills_in(tmp_path):
    def size(listed, stored, option):
        info = SlideInfo(tmp_path, 1, 1, stored, (Level(1, 1, 1),), "pillow")
        return pixel_size(SlideRef(tmp_path, "a", listed), info, option)

    assert [size(1, 2, 3), size(None, 2, 3), size(None, None, 3)] == [(1, "list"), (2, "file"), (3, "option")]
    assert size(None, None, None) == (None, None)


def test_a_fingerprint_follows_the_contents_and_not_the_name(tmp_path):
    touch(tmp_path, "a.mrxs", "a/Data0000.dat", "b.svs")
    before = fingerprint(tmp_path / "a.mrxs"), fingerprint(tmp_path / "b.svs")
    (tmp_path / "a/Data0000.dat").write_text("other")
    assert fingerprint(tmp_path / "a.mrxs") != before[0]
    assert fingerprint((tmp_path / "b.svs").rename(tmp_path / "c.svs")) == before[1]


def test_groups_match_by_name_and_must_cover_every_slide(tmp_path):
    slides = touch(tmp_path, "a.svs", "b.1.svs", "c.svs")
    (tmp_path / "g.csv").write_text("Image;Patient\nA.SVS;p1\nb.1;P1\nother.svs;p9\n")
    assert read_groups(tmp_path / "g.csv", slides[:2]) == ["p1", "p1"]
    assert read_groups(None, slides) == ["a", "b.1", "c"]
    with pytest.raises(UsageError, match="such as c"):
        read_groups(tmp_path / "g.csv", slides)


def test_files_are_matched_to_slides_by_name(tmp_path):
    slides = touch(tmp_path, "a.svs", "b.svs", "c.ome.tif", "é.svs", "a.1.svs", "none.svs")
    names = ["A.GeoJSON", "b.svs.geojson", "c_mask.png", unicodedata.normalize("NFD", "é.xml"), "a.1.xml"]
    touch(tmp_path / "labels", *names, "._none.xml", "none2.xml")
    suffixes = (".geojson", ".xml", ".png")
    found = match_by_name(slides, tmp_path / "labels", suffixes)
    assert [found[slide.name].name for slide in slides[:5]] == names and "none" not in found
    assert list(match_by_name(slides, tmp_path / "labels/b.svs.geojson", suffixes)) == ["b"]
    touch(tmp_path / "labels", "a.xml")
    with pytest.raises(UsageError, match="both belong to a"):
        match_by_name(slides, tmp_path / "labels", suffixes)
