"""Slabs, slides and masks: what a survey looks through, and what it hands on."""

import pickle

import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, describe, list_series, load_scan
from backends.imaging.selection import best_slices
from backends.imaging.studies import Viewer, effort, load_study, locate, redraw
from backends.imaging.tags import burned_in
from tests.scans import (
    AXIAL,
    GREEN,
    HEAD,
    LABEL,
    body,
    ct,
    dicom,
    drawn,
    glass,
    holds,
    item,
    nifti,
    pixels,
    series,
    slide,
)

RED = (255, 0, 0)


def surveyed(source, wanted, **settings):
    """The scan after a survey by a model that looks for one colour, and each picture that it saw."""
    scan, seen = load_study(source, View(**settings)), []

    def look(urls):
        seen.extend(pictures := list(map(pixels, urls)))
        return [float(holds(picture, wanted)) for picture in pictures]

    return pickle.loads(pickle.dumps(scan)).study.survey(look, scan), seen


def same(scan, pictures):
    return all(np.array_equal(pixels(url), picture) for url, picture in zip(scan.urls, pictures, strict=True))


@pytest.mark.parametrize("plane", ["axial", "coronal"])
def test_slabs_are_the_means_of_5_mm(plane):
    values = np.random.default_rng(0).integers(-1000, 1000, (50, 50, 4), np.int16)
    scan, seen = surveyed(nifti(axes="RAI", head=values), 999, plane=plane, window=(0, 2000))
    thin = drawn("head.nii.gz", plane=plane, slices=50, window=(0, 2000))
    assert np.abs(thin.reshape(10, 5, 50, 4).mean(axis=1) - seen).max() <= 1
    assert effort("head.nii.gz", View(plane=plane)) == ((10, 10), 8) and scan.details["share"] == 1


def test_the_method_gets_the_lesion_with_its_neighbours_and_numbers():
    scan, _ = surveyed(ct(body(100, lesion=63)), 255)
    assert scan.caption == "Shown, in this order: axial slices 51-55, 56-60, 61-65, 66-70, 71-75 of 100."
    assert "100% looked at; the survey marked 3 of 20" in describe(scan.details)
    assert same(scan, redraw("ct.dcm", View(), scan.details)) and locate(scan.details)[0] == [0.5, 0, 0.05, 1]
    assert scan.details["sha256"] == load_scan("ct.dcm").details["sha256"]


def test_without_a_window_the_range_is_that_of_all_slices():
    scan, seen = surveyed(nifti(head=body(100, lesion=3)), 255)
    assert scan.details["window"] == "stretched from -1000 to 400" and sum(holds(own, 255) for own in seen) <= 2


def test_a_small_volume_is_shown_whole_and_a_choice_is_kept():
    scan = load_study(series(), View())
    assert not scan.study and scan.details["slices"] == list(range(1, 13)) and len(scan.urls) == 6
    for view in (View(slices=4), View(frame=3), View(survey=False)):
        assert load_study("series", view) == load_scan("series", view) and effort("series", view).calls == (0, 0)
    assert "33.3% looked at" in describe(load_study("series", View(slices=4)).details)


@given(st.lists(st.none() | st.floats(0, 1), min_size=9, max_size=80))
def test_the_likeliest_slab_and_its_neighbours_are_always_shown(scores):
    chosen, best = best_slices(scores), max(score or 0 for score in scores)
    assert chosen == sorted(set(chosen)) and 1 < len(chosen) <= 8 and set(chosen) <= set(range(len(scores)))
    around = [{at - 1, at, at + 1} & set(range(len(scores))) for at, score in enumerate(scores) if score == best]
    assert best < 0.5 or any(own <= set(chosen) for own in around)


def test_each_of_several_lesions_is_shown():
    assert {3, 30, 55} <= set(best_slices([float(at in (3, 55) or 20 <= at <= 40) for at in range(60)]))


def test_one_can_scroll_through_every_slice():
    viewer = Viewer(nifti(), View(slices=[2]))
    assert viewer.count == 12 and np.array_equal(
        [viewer.picture(at) for at in (9, 2)], drawn(nifti(), slices=12)[[8, 1]]
    )
    viewer.close()


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["svs", "pages", "ome", "dicom"])
def test_a_slide_is_screened_and_a_patch_followed_to_full_power_without_its_label(kind):
    path = slide(glass(4096, 2048, patch=(900, 1700)), kind)
    scan, seen = surveyed(path, GREEN, max_side=256)
    low, high = effort(path, View(max_side=256)).calls
    assert low <= 6 and low < len(seen) <= high and not burned_in(path, View()) and not list_series(path)
    assert not any(holds(picture, LABEL) for picture in (*seen, *map(pixels, scan.urls)))
    assert [tile["magnification"] for tile in scan.details["tiles"]] == [2.5, 10, 40]
    assert scan.details["tiles"][-1]["region"] == [768, 1536, 256, 256] and holds(pixels(scan.urls[-1]), GREEN)
    assert same(scan, redraw(path, View(max_side=256), scan.details)) and len(locate(scan.details)) == 2


@pytest.mark.slow
def test_a_region_and_a_magnification_are_shown_as_asked():
    values = glass(4096, 2048, patch=(900, 1700))
    path, region = slide(values), [800, 1600, 400, 200]
    assert same(load_study(path, View(region=region)), [values[1600:1800, 800:1200]])
    assert load_study(path, View(region=region, magnification=10)).details["size"] == [100, 50]
    scan, _ = surveyed(path, GREEN, magnification=20, max_side=512)
    assert scan.details["tiles"][1:] == [{"region": [0, 1024, 1024, 1024], "downsample": 2, "magnification": 20}]
    for settings, cause in (({"magnification": 100}, "scanned at 40x"), ({"region": [5000, 0, 9, 9]}, "outside")):
        with pytest.raises(UserError, match=cause):
            load_study(path, View(**settings))
    Image.fromarray(np.all(values[::8, ::8] == GREEN, axis=2)).save("mask.png")
    marked = pixels(load_study(path, View(), "mask.png").url)
    assert holds(marked, GREEN) and holds(marked, RED)


def test_a_slide_past_the_limit_is_refused():
    tiles = iter([b""] * 147)
    tifffile.imwrite("a.tif", tiles, shape=(256, 600_000, 3), dtype="u1", tile=(256, 4096), compression="zlib")
    with pytest.raises(UserError, match="limit of 500,000 pixels"):
        load_study("a.tif", View())


MARKED = np.zeros(HEAD.shape, np.uint8)
MARKED[7:9, 2:5, 4:6] = 1


def segmentation():
    """Only the frames that mark something, as most tools write it."""
    frames = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, 5 * at])]) for at in (8, 7)]
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[*AXIAL])],
        PixelMeasuresSequence=[item(PixelSpacing=[1, 1], SliceThickness=5)],
    )
    groups = {"SharedFunctionalGroupsSequence": [shared], "PerFrameFunctionalGroupsSequence": frames}
    dataset = pydicom.dcmread(dicom(MARKED[7:9], Modality="SEG", SOPClassUID=pydicom.uid.SegmentationStorage, **groups))
    dataset.update({"BitsAllocated": 1, "BitsStored": 1, "HighBit": 0})
    dataset.PixelData = pydicom.pixels.pack_bits(MARKED[7:9])
    dataset.save_as("seg.dcm")
    return "seg.dcm"


MASKS = {
    "nifti": lambda: nifti(head=MARKED, spacing=(1, 1, 5)),
    "nifti in another order": lambda: nifti(axes="SRA", head=MARKED, spacing=(1, 1, 5)),
    "nifti of thinner slices": lambda: nifti(head=np.repeat(MARKED, 5, 0)[2:], spacing=(1, 1, 1)),
    "dicom seg": segmentation,
}


@pytest.mark.parametrize("kind", MASKS)
def test_a_mask_picks_the_slices_and_is_outlined_just_outside_its_region(kind):
    scan = load_study(series(spacing=(1, 1, 5)), View(), mask := MASKS[kind]())
    assert scan.details["slices"] == [7, 8, 9, 10] and "outlined in red" in scan.caption and not scan.study
    ring = np.zeros((4, 10, 8), bool)
    ring[1:3, 1:6, 3:7] = True
    assert np.array_equal([(pixels(url) == RED).all(axis=2) for url in scan.urls], ring & (MARKED[6:10] == 0))
    assert same(scan, redraw("series", View(), scan.details, mask))


def test_a_picture_marks_a_flat_image_and_turns_with_it():
    series(orientation=(-1, 0, 0, 0, 1, 0), head=HEAD[:1])
    Image.fromarray(255 - MARKED[7, :, ::-1] * 255).save("black on white.png")
    red = (pixels(load_study("series/IM0", View(), "black on white.png").url) == RED).all(axis=2)
    assert Image.fromarray(red).getbbox() == (3, 1, 7, 6)


def test_a_mask_that_does_not_fit_is_refused():
    Image.new("L", (3, 3), 9).save("small.png")
    np.save("mask.npy", MARKED)
    causes = {"small.png": "3 x 3 x 1 in size", nifti(head=MARKED * 0): "marks nothing", "mask.npy": "where its slices"}
    for mask, cause in causes.items():
        with pytest.raises(UserError, match=f"mask {mask}.*{cause}"):
            load_study(series(), View(), mask)


@pytest.mark.parametrize("planes", ["contig", "separate"])
def test_a_narrow_pyramid_is_a_slide_however_its_colours_are_stored(planes):
    values = glass(203, 1600, patch=(30, 900))
    with tifffile.TiffWriter("core.tif", shaped=False) as tiff:
        for level in (values, values[::4, :200:4]):
            level = np.moveaxis(level, 2, 0) if planes == "separate" else level
            tiff.write(level, tile=(64, 64), photometric="rgb", planarconfig=planes)
    assert (pixels(load_study("core.tif", View(region=[20, 890, 60, 70])).url) == values[890:960, 20:80]).all()
