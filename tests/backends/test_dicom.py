"""DICOM as devices really write it."""

import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import pixels, uid
from pydicom.encaps import encapsulate

from backends.errors import UserError
from backends.imaging import dicom as reader
from backends.imaging.images import View, load_scan
from backends.imaging.tags import burned_in, patient_id
from eval.loaders.demo import demo_image
from tests.scans import dicom, drawn, item, nifti, series

RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
DEEP = RAMP.astype(np.uint16) * 16
TWELVE_BITS = np.arange(4096, dtype="<u2")


def table(entries, bits, first=0, vr="OW"):
    own = item()
    own.add_new("LUTDescriptor", "SS" if first < 0 else "US", [len(entries), first, bits])
    own.add_new("LUTData", vr, entries.tobytes() if vr == "OW" else entries.tolist())
    return [own]


RAMPS = {
    "empty rescale": lambda: dicom(DEEP, RescaleSlope=None, RescaleIntercept=None),
    "empty slope": lambda: dicom(DEEP, RescaleSlope="", RescaleIntercept=-2040, WindowCenter=0.5, WindowWidth=4081),
    "empty intercept": lambda: dicom(DEEP, RescaleSlope=2, RescaleIntercept="", WindowCenter=4080, WindowWidth=8161),
    "empty window": lambda: dicom(DEEP, WindowCenter=None, WindowWidth=None, PixelSpacing=None),
    "modality table of 12 bits": lambda: dicom(4080 - DEEP, ModalityLUTSequence=table(TWELVE_BITS[::-1], 12)),
    "modality table of numbers": lambda: dicom(DEEP, ModalityLUTSequence=table(TWELVE_BITS // 4, 10, vr="US")),
    "modality table, implicit": lambda: dicom(
        DEEP, syntax=uid.ImplicitVRLittleEndian, ModalityLUTSequence=table(TWELVE_BITS, 14)
    ),
    **{
        f"voi table of {held} bits declared as {bits}": lambda held=held, bits=bits: dicom(
            DEEP, VOILUTSequence=table((TWELVE_BITS * 2.0 ** (held - 12)).astype("<u2"), bits)
        )
        for held, bits in ((12, 16), (10, 16), (8, 16), (16, 16), (12, 12), (16, 12), (8, 8))
    },
    "voi table in single bytes": lambda: dicom(DEEP, VOILUTSequence=table((TWELVE_BITS // 16).astype("u1"), 8)),
    "voi table from below zero": lambda: dicom(
        DEEP.astype(np.int16) - 2048, VOILUTSequence=table(TWELVE_BITS, 12, first=-2048)
    ),
    "voi table from below zero, unsigned": lambda: dicom(
        DEEP, RescaleSlope=1, RescaleIntercept=-1024, VOILUTSequence=table(TWELVE_BITS, 12, first=2**16 - 1024)
    ),
    "inverse shape": lambda: dicom(4080 - DEEP, PresentationLUTShape="INVERSE"),
    "inverse twice over": lambda: dicom(4080 - DEEP, photometric="MONOCHROME1", PresentationLUTShape="INVERSE"),
}
MEASURES = [item(PixelMeasuresSequence=[item(PixelSpacing=[0.2, 0.1])])]


@pytest.mark.parametrize("kind", RAMPS)
def test_a_ramp_is_drawn_as_a_ramp(kind):
    assert np.abs(drawn(RAMPS[kind]()) - RAMP).max() <= 1


@pytest.mark.parametrize(
    "tags",
    [
        *({name: [2, 1]} for name in ("PixelSpacing", "PixelAspectRatio", "NominalScannedPixelSpacing")),
        {"ImagerPixelSpacing": [0.2, 0.1], "PixelSpacing": [0, 0]},
        {"SharedFunctionalGroupsSequence": MEASURES},
        {"PerFrameFunctionalGroupsSequence": MEASURES},
    ],
    ids=lambda tags: next(iter(tags)),
)
def test_oblong_pixels_are_drawn_oblong(tags):
    assert drawn(dicom(DEEP, **tags)).shape == (1, 32, 256)


def test_a_ct_window_applies_to_ct_alone():
    for path in (demo_image("MR_small.dcm"), nifti("mr.nii", head=DEEP[None]), dicom(DEEP, Modality="DX")):
        assert load_scan(path, View("lung")) == load_scan(path)
    for path in (demo_image("CT_small.dcm"), nifti()):
        assert load_scan(path, View("lung")).details["window"] == "centre -600, width 1500"


def test_a_window_in_numbers_that_blanks_an_image_is_refused():
    mr = demo_image("MR_small.dcm")
    for window, colour in (([40, 400], "white"), ([9000, 10], "black")):
        with pytest.raises(UserError, match=f"leaves it {colour}"):
            load_scan(mr, View(window))
    assert load_scan(mr, View([600, 1600])).details["window"] == "centre 600, width 1600"


def test_patient_and_burned_in_text_are_read_from_the_headers():
    series("study", PatientID="P7")
    dicom(RAMP, "study/dose", SeriesNumber=999, PatientID="P7", BurnedInAnnotation="YES")
    assert [patient_id(path) for path in ("study", "study/IM0", nifti(), "missing")] == ["P7", "P7", None, None]
    assert burned_in("study/dose", View()) and burned_in("study", View(series=999))
    assert not burned_in("study", View()) and not burned_in(nifti(), View())


@pytest.fixture
def permissive_only(monkeypatch):
    """An environment may still have the GPL decoder, which pydicom would take first."""
    for syntax in (*uid.JPEGTransferSyntaxes, *uid.JPEGLSTransferSyntaxes):
        monkeypatch.delitem(pixels.get_decoder(syntax)._available, "pylibjpeg", raising=False)


@pytest.mark.parametrize(
    ("name", "twin", "error"),
    [
        ("MR_small_jpeg_ls_lossless.dcm", "MR_small.dcm", 0),
        ("SC_rgb_jpeg_gdcm.dcm", "SC_rgb_rle.dcm", 0),
        ("SC_rgb_jls_lossy_line.dcm", "SC_rgb_rle.dcm", 3),
        ("SC_rgb_jpeg_dcmtk.dcm", "SC_rgb_rle.dcm", 3),
        ("JPGExtended.dcm", "JPEG2000.dcm", 5),
        ("JPEG-lossy.dcm", "JPGExtended.dcm", 0),
    ],
)
def test_each_kind_of_jpeg_decodes_without_the_gpl_library(permissive_only, name, twin, error):
    one, other = (drawn(demo_image(own), window=None if "MR" in own else (128, 256)) for own in (name, twin))
    assert np.abs(one - other).mean() <= error


@pytest.mark.parametrize("bits", [12, 16])
def test_signed_lossless_jpeg_gives_the_stored_values(permissive_only, bits):
    values = DEEP.astype(np.int16) - 2048
    dataset = pydicom.dcmread(dicom(values, "plain.dcm", bits=bits))
    encoded = imagecodecs.jpeg8_encode(values.view(np.uint16) & (2**bits - 1), lossless=True, bitspersample=bits)
    dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([encoded]), uid.JPEGLosslessSV1
    dataset.save_as("packed.dcm")
    assert load_scan("packed.dcm") == load_scan("plain.dcm")


def test_warnings_work_during_and_after_loading_on_two_threads(monkeypatch):
    """The first in is the first out, which is the order in which `catch_warnings` leaves its filter behind."""
    inside, may_leave = ({name: threading.Event() for name in "ab"} for _ in range(2))
    opened = reader.DicomFile

    def held(file):
        warnings.warn("Secret^Name is no valid value", stacklevel=1)
        inside[file.name].set()
        assert may_leave[file.name].wait(60)
        return opened(file)

    monkeypatch.setattr(reader, "DicomFile", held)
    with warnings.catch_warnings(record=True) as caught, ThreadPoolExecutor(2) as pool:
        warnings.simplefilter("always")
        loads = {}
        for name in "ab":
            loads[name] = pool.submit(load_scan, dicom(DEEP, name))
            assert inside[name].wait(60)
        warnings.warn("during", stacklevel=1)
        for name in "ab":
            may_leave[name].set()
            loads[name].result()
        warnings.warn("after", stacklevel=1)
    assert [str(warning.message) for warning in caught] == ["during", "after"]
