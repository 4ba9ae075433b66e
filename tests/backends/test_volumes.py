"""Series, multi-frame files and NIfTI files: which slices arrive, and which way up."""

import gzip
import shutil
import tracemalloc
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, describe, load_scan, render_slices, source_digest
from backends.imaging.windows import linear
from eval.loaders.demo import demo_image
from tests.scans import AXIAL, CORONAL, HEAD, SAGITTAL, dicom, drawn, edit, enhanced, nifti, series

WINDOW = (0, 2000)
DRAWN = linear(*WINDOW).draw(HEAD)
EXPECTED = {"axial": DRAWN, "coronal": DRAWN[::-1].transpose(1, 0, 2), "sagittal": DRAWN[::-1].transpose(2, 0, 1)}
STORED = {
    "axial series": series,
    "prone series": lambda: series(orientation=(-1, 0, 0, 0, -1, 0)),
    "mirrored series": lambda: series(orientation=(-1, 0, 0, 0, 1, 0)),
    "transposed series": lambda: series(orientation=(0, 1, 0, 1, 0, 0)),
    "coronal series": lambda: series(orientation=CORONAL),
    "sagittal series": lambda: series(orientation=SAGITTAL),
    "enhanced": enhanced,
    "enhanced sagittal": lambda: enhanced(orientation=SAGITTAL),
    **{axes: lambda axes=axes: nifti(axes=axes) for axes in ("RAS", "LAS", "LPI", "PIL", "SRA")},
    "nifti 2, unpacked": lambda: nifti("head.nii", kind=nibabel.Nifti2Image),
    "nifti by another name": lambda: Path(nifti()).rename("HEAD.NII"),
}


def shown(path, **settings):
    images, details = render_slices(path, View(**{"window": WINDOW, **settings}))
    return np.stack([np.asarray(image) for image in images]), details


@pytest.mark.parametrize("kind", STORED)
def test_one_head_looks_the_same_however_it_is_stored(kind):
    path = STORED[kind]()
    for plane, expected in EXPECTED.items():
        assert np.array_equal(shown(path, plane=plane, slices=64)[0], expected), plane
        assert np.array_equal(shown(path, plane=plane, slices=[2, 7])[0], expected[[1, 6]]), plane


@pytest.mark.parametrize(
    ("orientation", "spacing", "plane"),
    [(AXIAL, (1, 1, 1), "axial"), (CORONAL, (1, 4, 2), "coronal"), (SAGITTAL, (3, 1, 1), "sagittal")],
)
def test_by_default_dicom_and_nifti_give_the_same_few_slices_in_the_plane_taken(orientation, spacing, plane):
    scan = load_scan(series(orientation=orientation, spacing=spacing))
    assert len(set(scan.urls)) == 4 and scan.details["plane"] == plane
    assert all(load_scan(nifti(axes=axes, spacing=spacing)).urls == scan.urls for axes in ("LAS", "IRP"))
    assert scan.details["size"] == {"axial": [8, 10], "coronal": [8, 24], "sagittal": [10, 12]}[plane]


def test_the_record_says_which_slices_series_and_window():
    details = load_scan(series(WindowCenter=40, WindowWidth=400)).details
    assert (
        describe(details)
        == "series 2; axial slices 2, 5, 8, 11 of 12; 33.3% looked at; window: centre 40, width 400 (the file's)"
    )
    assert shown("series", frame=3)[1]["slices"] == [3]
    Image.new("L", (4, 4)).save("a.jpg")
    assert describe(load_scan("a.jpg", View(slices=3, series=9, plane="axial")).details) == ""


@given(st.integers(1, 2000), st.integers(1, 64))
def test_slices_are_distinct_and_evenly_spaced(count, wanted):
    numbers = View(slices=wanted).chosen(count)
    gaps = np.diff(numbers)
    assert len(set(numbers)) == min(count, wanted) and numbers[0] >= 1 and numbers[-1] <= count
    assert not gaps.size or np.ptp(gaps) <= 1


def test_all_slices_share_one_window():
    steps = np.arange(1, 5, dtype=np.int16)[:, None, None] * np.full((4, 4), 100, np.int16)
    tifffile.imwrite("stack.tif", steps, photometric="minisblack")
    for path in (series(head=steps), nifti(head=steps), dicom(steps), "stack.tif"):
        assert shown(path, window=None, slices=4)[0][:, 0, 0].tolist() == [0, 85, 170, 255], path
    for number, file in enumerate(Path("series").iterdir()):
        edit(file, WindowCenter=250 + number, WindowWidth=400 + 200 * number)
    assert np.ptp(np.diff(shown("series", window=None)[0][:, 0, 0].astype(int))) <= 1


def test_padding_and_nan_are_black_and_outside_the_range():
    def row(*values, kind=np.int16):
        return np.tile(np.array([*values, 100, 150, 200], kind), (2, 2, 1))

    dicom(row(-900, -800), "range", PixelPaddingValue=-900, PixelPaddingRangeLimit=-800)
    high = dicom(row(4095, 4095), "high", PixelPaddingValue=4095)
    for path in ("range", high, nifti("nan.nii", head=row(np.nan, -np.inf, kind="f4")), nifti(head=row(-3024, -3024))):
        levels, details = shown(path, window=None, slices=2, plane=None)
        assert details["window"] == "stretched from 100 to 200" and levels.max() == 255, path
        assert not levels[..., :2].any(), path


def test_one_frame_of_a_film_is_as_among_several_and_the_middle_one_without_a_survey():
    film = demo_image("examples_ybr_color.dcm")
    middle = load_scan(film, View(survey=False))
    assert describe(middle.details) == "frame 16 of 30; 3.33% looked at" and middle == load_scan(film, View(frame=16))
    assert load_scan(film, View(slices=[3, 16])).urls[1] == middle.url
    with pytest.raises(UserError, match="no coronal plane"):
        load_scan(film, View(plane="coronal"))


def test_several_series_are_listed_and_one_is_chosen():
    series("study/a", SeriesDescription="Head 1mm")
    series("study/b", CORONAL, number=7, Modality="MR", SeriesDescription="T2  cor")
    with pytest.raises(UserError, match='image.series=2.*2: CT "Head 1mm", 12 slices; 7: MR "T2 cor", 10') as error:
        load_scan("study")
    assert "Secret" not in str(error.value)
    for choice, label in ((7, "7"), ("7", "7"), ("t2 COR", "7"), ("1.2.3.7", "7"), ("largest", "2")):
        assert shown("study", series=choice)[1]["series"] == label
    with pytest.raises(UserError, match="image.series=7 fits none"):
        load_scan("study/a", View(series=7))


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"EchoNumbers": 1}, {"EchoNumbers": 2}),
        ({"ImageType": ["ORIGINAL", "PRIMARY", "M"]}, {"ImageType": ["ORIGINAL", "PRIMARY", "P"]}),
        ({"AcquisitionNumber": 1}, {"AcquisitionNumber": 2, "spacing": (1, 1, 0.7)}),
        ({"TriggerTime": 0}, {"TriggerTime": 400}),
    ],
    ids=["echoes", "magnitude and phase", "acquisitions", "heart phases"],
)
def test_two_passes_and_a_localiser_inside_a_series_are_never_mixed(first, second):
    series(head=-HEAD, prefix="A", **second)
    series(**first)
    series(orientation=SAGITTAL, head=HEAD[..., :1], prefix="L")
    with pytest.raises(UserError, match="2a: CT, 12 slices[^;]*; 2b: CT, 12 slices[^;]*; 2c: CT, 1 slice"):
        load_scan("series")
    assert np.array_equal(shown("series", series="2a", slices=12)[0], DRAWN)


@pytest.mark.parametrize("tag", ["AcquisitionNumber", "SeriesInstanceUID"])
def test_slices_with_an_acquisition_or_series_of_their_own_are_one_volume(tag):
    for number, file in enumerate(Path(series()).iterdir(), 1):
        edit(file, **{tag: str(number)})
    assert np.array_equal(shown("series", slices=12)[0], DRAWN)


def test_a_folder_as_exported_is_the_same_volume():
    before, digest = load_scan(series()), source_digest("series")
    Path("series/IM3").rename("series/x.DCM")
    for name in ("README.txt", ".DS_Store", "._x.DCM"):
        Path("series", name).write_text("notes")
    assert source_digest("series") == digest
    for name in ("IM4", demo_image("reportsi.dcm"), demo_image("dicomdirtests/DICOMDIR")):
        shutil.copy(Path("series", name), f"series/copy of {Path(name).name}")
    assert load_scan("series") == before and source_digest("series") != digest


def test_a_real_studys_scouts_are_passed_over():
    study = demo_image("dicomdirtests/98892001")
    with pytest.raises(UserError, match="4a: CT.*4b: CT.*5: CT.*5 slices"):
        load_scan(study, View(series=9))
    assert load_scan(study) == load_scan(study, View(series=5))


def test_a_missing_slice_is_said():
    next(file for file in Path(series()).iterdir() if pydicom.dcmread(file).ImagePositionPatient[2] == 5).unlink()
    assert "from 1 to 2 mm apart" in describe(load_scan("series").details)


@pytest.mark.parametrize("kept", [0, 140, 400, -20])
def test_a_damaged_slice_is_named(kept):
    whole = Path(series(), "IM3")
    Path("series/cut.dcm").write_bytes(whole.read_bytes()[:kept])
    whole.unlink()
    with pytest.raises(UserError, match="cut.dcm"):
        load_scan("series", View(slices=12))


def test_images_without_a_position_are_not_put_in_order_by_guess():
    with pytest.raises(UserError, match="do not say where they lie"):
        load_scan(series(ImagePositionPatient=None))
    for file in Path("series").iterdir():
        edit(file, SliceLocation=-1024 - pydicom.dcmread(file).RescaleIntercept)
    assert np.array_equal(shown("series", slices=12)[0], DRAWN)


@pytest.mark.parametrize("orientation", [(-1, 0, 0, 0, 1, 0), (0, 1, 0, 1, 0, 0), (1, 0, 0, 0, -1, 0)])
def test_one_file_is_drawn_as_its_folder_is(orientation):
    series(orientation=orientation, head=HEAD[:1])
    assert np.array_equal(drawn("series/IM0", window=WINDOW), DRAWN[:1])
    assert np.array_equal(drawn("series/IM0"), drawn("series"))


def test_faint_values_in_8_bits_are_as_visible_as_in_16():
    labels = (HEAD > 0).astype(np.uint8) * 3
    tifffile.imwrite("stack.tif", labels)
    expected = drawn(nifti(head=labels.astype(np.int16)), slices=12)
    assert expected.max() == 255
    for path in (nifti(head=labels), dicom(labels), "stack.tif"):
        assert np.array_equal(drawn(path, slices=12), expected), path


def test_a_tiff_stack_is_a_volume_and_one_with_channels_needs_a_choice():
    with tifffile.TiffWriter("stack.tif") as tiff:
        for page in HEAD:
            tiff.write(page)
        tiff.write(HEAD[0, :2, :2], subfiletype=1)
    assert describe(load_scan("stack.tif").details).startswith("slices 2, 5, 8, 11 of 12")
    assert np.array_equal(shown("stack.tif", frame=3)[0], DRAWN[2:3])
    tifffile.imwrite("two.tif", np.stack([-HEAD, HEAD], 1), imagej=True, metadata={"axes": "ZCYX"})
    with pytest.raises(UserError, match="2 volumes"):
        load_scan("two.tif")
    assert np.array_equal(shown("two.tif", series=2, slices=12)[0], DRAWN)


def test_nifti_of_two_and_four_dimensions_scaled_and_without_orientation():
    both = np.stack([HEAD.transpose(), -HEAD.transpose()], axis=-1)
    image = nibabel.Nifti1Image(both[..., ::-1] / 1.0, np.diag([-1, -1, 1, 1]), dtype=np.int16)
    image.to_filename("four.nii.gz")
    with pytest.raises(UserError, match="2 volumes.*image.series=1 to image.series=2"):
        shown("four.nii.gz")
    assert np.abs(shown("four.nii.gz", series=2, slices=12)[0] - DRAWN.astype(int)).max() <= 1
    nibabel.Nifti1Image(HEAD[0].transpose(), None).to_filename("flat.nii")
    levels, details = shown("flat.nii")
    assert np.array_equal(levels, DRAWN[:1]) and "left and right may be swapped" in describe(details)


def test_what_is_no_volume_gets_its_cause():
    Path("empty").mkdir()
    Path("notes.gz").write_bytes(gzip.compress(b"text"))
    Path("cut.nii.gz").write_bytes(Path(nifti()).read_bytes()[:900])
    for path, cause in {"empty": "no DICOM image", "notes.gz": "not NIfTI", "cut.nii.gz": "ended before"}.items():
        with pytest.raises(UserError, match=f"{path} cannot be read.*{cause}"):
            load_scan(path)
    with pytest.raises(UserError, match="12 slices or frames, so there is no number 13"):
        load_scan("head.nii.gz", View(slices=[13]))


@pytest.mark.parametrize(
    "settings",
    [
        *({"slices": own} for own in (0, 65, [], [0], "all", 2.5, True)),
        {"slices": 2, "frame": 1},
        {"plane": "top"},
        {"region": [1, 2]},
        {"magnification": 0},
        {"slab": "thin"},
    ],
)
def test_a_wrong_choice_is_refused_before_any_file_is_read(settings):
    with pytest.raises(UserError, match=f"image.{next(iter(settings))}"):
        View(**settings)


@pytest.mark.parametrize("store", [series, nifti])
def test_a_volume_is_never_in_memory_as_a_whole(store):
    head = np.zeros((24, 512, 512), np.int16)
    path = store(head=head)
    load_scan(path)
    tracemalloc.start()
    load_scan(path, View(plane="coronal", slices=2))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < head.nbytes / 2
