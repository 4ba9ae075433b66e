"""The files that hospitals and research tools export, and their geometry."""

import io
import shutil
import zipfile
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.encaps import encapsulate
from pydicom.fileset import FileSet

from backends.errors import UserError
from backends.imaging import formats
from backends.imaging.images import View, list_series, load_scan, source_digest
from backends.imaging.studies import load_study
from backends.imaging.tags import patient_id
from eval.loaders.demo import demo_image
from tests.scans import AXIAL, HEAD, SAGITTAL, dicom, drawn, edit, enhanced, item, nifti, pixels, series

THICK = (1, 1, 5)


def itk(name, compressed=False):
    """Stored from the head down, so that the file's own direction counts."""
    import SimpleITK

    image = SimpleITK.GetImageFromArray(HEAD[::-1])
    image.SetSpacing(THICK)
    image.SetDirection((1, 0, 0, 0, 1, 0, 0, 0, -1))
    SimpleITK.WriteImage(image, name, compressed)
    return name


def saved(name, values, save=np.save):
    save(name, values)
    return name


def zipped(*files):
    with zipfile.ZipFile("a.zip", "w") as archive:
        for file in files:
            archive.write(file)
    return "a.zip"


def export():
    series("export/ST0/SE2", spacing=THICK, PatientID="P7")
    series("export/ST0/SE1", SAGITTAL, HEAD[..., :1], number=1, ImageType=["ORIGINAL", "PRIMARY", "LOCALIZER"])
    dicom(np.zeros((9, 9), np.uint8), "export/ST0/dose", Modality="CT", SeriesNumber=999, BurnedInAnnotation="YES")
    dicom(HEAD[0], "export/ST0/private", SeriesNumber=500, SOPClassUID="1.3.12.2.1107.5.9.1")
    shutil.copy(demo_image("test-SR.dcm"), "export/ST0/report")
    Path("export/viewer.dat").write_bytes(b"\2\0" + bytes(200))
    return "export"


def disc():
    files = FileSet()
    study = {"PatientID": "P7", "StudyDate": "20200101", "StudyTime": "0900", "StudyID": "1", "StudyInstanceUID": "1.2"}
    for file in Path(series(spacing=THICK, **study)).iterdir():
        files.add(file)
    files.write("cd")
    return "cd/DICOMDIR"


def spect(sign):
    detector = item(ImageOrientationPatient=[*AXIAL], ImagePositionPatient=[0, 0, 0])
    tags = {"Modality": "NM", "SpacingBetweenSlices": 5 * sign, "SliceVector": list(range(1, 13))}
    return dicom(HEAD[::sign].copy(), DetectorInformationSequence=[detector], PixelSpacing=[1, 1], **tags)


EXPORTS = {
    "nrrd": lambda: itk("a.nrrd", compressed=True),
    "detached nrrd": lambda: itk("a.nhdr"),
    "metaimage": lambda: itk("a.mha"),
    "detached metaimage": lambda: itk("a.mhd", compressed=True),
    "metaimage by another name": lambda: Path(itk("a.mha")).rename("upload"),
    "numpy": lambda: saved("a.npy", HEAD),
    "numpy archive": lambda: saved("a.npz", HEAD, np.savez_compressed),
    "array": lambda: HEAD,
    "export": export,
    "zip": lambda: shutil.make_archive("study", "zip", export()),
    "zip of a header and its pixels": lambda: zipped(itk("a.mhd"), "a.raw"),
    "cd": disc,
    "spect from the feet": lambda: spect(1),
    "spect from the head": lambda: spect(-1),
}


def whole(source, **settings):
    """Each picture that a survey is shown."""
    scan, seen = load_study(source, View(**settings)), []
    if scan.study:
        scan.study.survey(lambda urls: [seen.append(url) or 0 for url in urls], scan)
    return seen or list(scan.urls)


@pytest.mark.parametrize("kind", EXPORTS)
def test_an_export_gives_the_pixels_of_the_plain_series(kind):
    expected = whole(series("plain", spacing=THICK))
    assert len(expected) == 12 and whole(EXPORTS[kind]()) == expected


def test_an_enhanced_file_gives_the_slabs_of_the_plain_series():
    assert whole(enhanced()) == whole(series()) == whole(nifti(axes="LPI"))


def test_a_large_enhanced_file_is_read_frame_by_frame():
    values = np.random.default_rng(0).integers(0, 4000, (3, 512, 512), np.uint16)
    expected = drawn(values, slices=3)
    for syntax in (None, pydicom.uid.ImplicitVRLittleEndian, pydicom.uid.JPEGLSLossless):
        assert np.array_equal(drawn(dicom(values, syntax=syntax), slices=3), expected)


def test_a_zip_is_listed_and_names_its_patient():
    study = shutil.make_archive("study", "zip", series(series(PatientID="P7"), number=3, prefix="B", PatientID="P7"))
    assert list_series(study) == {"2": "2: CT, 12 slices", "3": "3: CT, 12 slices"} and patient_id(study) == "P7"


def test_a_files_volumes_are_listed_and_a_lone_one_is_not():
    assert list_series(saved("a.npy", np.stack([HEAD, HEAD]))) == {"1": "Volume 1", "2": "Volume 2"}
    assert not (list_series(nifti()) or list_series(series()) or list_series(enhanced()))


def test_a_zip_past_the_limit_is_not_unpacked(monkeypatch):
    study = shutil.make_archive("study", "zip", series())
    monkeypatch.setattr(formats, "MAX_ZIP_BYTES", 1000)
    monkeypatch.delattr(zipfile.ZipFile, "extractall")
    with pytest.raises(UserError, match="study.zip.*over the limit"):
        load_scan(study)


def test_a_detached_header_counts_with_its_pixels_and_reaches_no_other_folder():
    before = source_digest(itk("a.mhd"))
    Path("a.raw").write_bytes((-HEAD).tobytes())
    assert source_digest("a.mhd") != before
    Path("upload").mkdir()
    for name in ("../a.raw", str(Path("a.raw").absolute())):
        Path("upload/b.mhd").write_text(Path("a.mhd").read_text().replace("a.raw", name))
        with pytest.raises(UserError, match="one file beside it"):
            load_scan("upload/b.mhd")


def ball(places, tilt):
    """Slices through a ball of 24 mm, as a gantry takes them that is tilted by that many degrees."""
    down = np.array([0, np.cos(np.radians(tilt)), -np.sin(np.radians(tilt))])
    rows, columns = np.indices((48, 48))
    for place in places:
        points = np.array([0, 0, place]) + rows[..., None] * down + columns[..., None] * np.array([1, 0, 0])
        yield np.int16(np.linalg.norm(points - (24 * down + [24, 0, 30]), axis=2) < 12) * np.int16(500), down


def roundness(path):
    height, width = np.nonzero(drawn(path, plane="sagittal", slices=1, window=(250, 500))[0] > 127)
    small, large = np.sqrt(np.linalg.eigvalsh(np.cov(height, width)))
    return large / small


@pytest.mark.parametrize(("places", "tilt"), [(range(10, 50), 25), ([*range(10, 30), *range(30, 52, 3)], 0)])
def test_a_ball_stays_round_in_another_plane(places, tilt):
    Path("ball").mkdir()
    for place, (values, down) in zip(places, ball(places, tilt), strict=True):
        tags = {"ImagePositionPatient": [0, 0, place], "ImageOrientationPatient": [1, 0, 0, *down.round(6)]}
        dicom(values, f"ball/{place}", Modality="CT", PixelSpacing=[1, 1], **tags)
    assert roundness("ball") < 1.06


def test_a_ball_stays_round_in_a_sheared_nifti_file():
    values, (down, *_) = zip(*ball(range(10, 50), 25), strict=True)
    affine = nibabel.affines.from_matvec(np.column_stack([[1, 0, 0], down, [0, 0, 1]]))
    nibabel.Nifti1Image(np.transpose(values), affine).to_filename("ball.nii")
    assert roundness("ball.nii") < 1.06


def video(codec, container):
    av = pytest.importorskip("av")
    with av.open(encoded := io.BytesIO(), "w", container) as film:
        stream = film.add_stream(codec, 25, width=64, height=48)
        for number in range(20):
            film.mux(stream.encode(av.VideoFrame.from_ndarray(np.full((48, 64, 3), 12 * number, np.uint8))))
        film.mux(stream.encode())
    return encoded.getvalue()


@pytest.mark.parametrize(
    ("codec", "container", "syntax"),
    [("h264", "mp4", pydicom.uid.MPEG4HP41), ("mpeg2video", "mpegts", pydicom.uid.MPEG2MPML), ("h264", "mp4", None)],
)
def test_every_frame_of_a_video_is_shown_in_order(codec, container, syntax):
    Path("film").write_bytes(encoded := video(codec, container))
    if syntax:
        dataset = pydicom.dcmread(dicom(np.zeros((20, 48, 64, 3), np.uint8), "film", "RGB"))
        dataset.PixelData, dataset.file_meta.TransferSyntaxUID = encapsulate([encoded]), syntax
        dataset.PhotometricInterpretation = "YBR_PARTIAL_420"
        dataset.save_as("film")
    assert np.allclose([pixels(url).mean() for url in whole("film")], np.arange(20) * 12, atol=4)
    assert abs(drawn("film", frame=11).mean() - 120) < 4


def test_a_cine_of_single_files_is_a_film_in_order_of_time():
    for time in range(10):
        series(head=HEAD[:1] * 0 + 100 * time, prefix=f"{time * 7 % 10}", TriggerTime=40 * time)
    assert [pixels(url)[0, 0] for url in whole("series")] == [round(255 * time / 9) for time in range(10)]
    assert load_scan("series").details["film"]


def test_two_patients_in_one_folder_are_never_one_volume():
    for number, file in enumerate(Path(series()).iterdir()):
        edit(file, PatientID=f"P{number % 2}", SeriesInstanceUID=f"1.{number}")
    with pytest.raises(UserError, match="holds 2 series"):
        load_scan("series")


def test_magnitude_and_phase_are_told_apart_in_the_list():
    for kind in "PM":
        series(prefix=kind, Modality="MR", ImageType=["ORIGINAL", "PRIMARY", kind])
    with pytest.raises(UserError, match="2a: MR, 12 slices, ImageType .*'M'.*2b: .*'P'"):
        load_scan("series")


@pytest.mark.parametrize("name", ["a.gif", "a.png", "a.webp"])
def test_every_frame_of_an_animation_is_shown_in_order(name):
    first, *more = (Image.new("L", (8, 8), 20 * number) for number in range(12))
    first.save(name, save_all=True, append_images=more, lossless=True)
    assert [pixels(url)[0, 0] for url in whole(name)] == list(range(0, 240, 20))


@pytest.mark.parametrize(("modality", "pages"), [("CT", 2), ("OT", 1)])
def test_screens_that_no_tag_gives_away_are_passed_over(modality, pages):
    plain, tags = drawn(series()), {"SOPClassUID": pydicom.uid.CTImageStorage, "SeriesInstanceUID": "1.9"}
    for page in range(pages):
        dicom(np.zeros((9, 9), np.uint8), f"series/page{page}", Modality=modality, SeriesNumber=501, **tags)
    assert (drawn("series") == plain).all()


@pytest.mark.filterwarnings("ignore:Duplicate name")
def test_a_zip_loses_no_slice_to_a_shared_name():
    with zipfile.ZipFile("flat.zip", "w") as archive:
        for number, file in enumerate(Path(series()).iterdir()):
            archive.write(file, f"IM{number % 5}")
    assert (drawn("flat.zip", slices=12) == drawn("series", slices=12)).all()


def test_an_npz_may_hold_the_geometry_beside_its_volume():
    np.savez("head.npz", affine=np.eye(4), image=HEAD, spacing=np.ones(3))
    assert (drawn("head.npz") == drawn(series())).all()


def test_ultrasound_frames_in_files_of_their_own_are_a_film():
    Path("us").mkdir()
    for at in (1, 2, 10):
        dicom(np.full((4, 4), 20 * at, np.uint8), f"us/{at}", Modality="US", InstanceNumber=at)
    assert [pixels(url)[0, 0] for url in load_study("us", View()).urls] == [20, 40, 200]
