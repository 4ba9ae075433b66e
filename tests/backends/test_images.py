"""The pixels that arrive at the model, for each kind of image."""

import base64
import io
import warnings
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image

from backends.errors import UserError
from backends.imaging.images import View, load_scan, render_slices
from eval.loaders.demo import demo_image
from tests.commands import answers, run, write_rows
from tests.scans import dicom, drawn

RAMP = np.tile(np.arange(256, dtype=np.uint8), (16, 1))
DEEP = RAMP.astype(np.uint16) * 16
COLOURS = np.dstack([RAMP, RAMP[:, ::-1], np.full_like(RAMP, 40)])
SAMPLES = sorted(file for file in Path(demo_image("")).rglob("*") if file.is_file())


def seen(source, **settings):
    return drawn(source, **settings)[0]


def saved(image, name, **options):
    image.save(name, **options)
    return name


def written(name, data):
    Path(name).write_bytes(data)
    return name


def tiff(values, **options):
    tifffile.imwrite("a.tif", values, **options)
    return "a.tif"


RAMPS = {
    **{
        suffix: lambda suffix=suffix: saved(Image.fromarray(RAMP), f"a.{suffix}", lossless=True, quality=100)
        for suffix in ("png", "jpg", "tif", "bmp", "webp")
    },
    "12 bits in a png": lambda: saved(Image.fromarray(DEEP), "a.png"),
    "big-endian tiff": lambda: tiff(DEEP, byteorder=">"),
    "signed tiff": lambda: tiff(DEEP.astype(np.int16) - 2000),
    "float tiff": lambda: tiff(RAMP.astype(np.float32) / 255),
    "white-is-zero tiff": lambda: tiff(4080 - DEEP, photometric="miniswhite"),
    "palette": lambda: saved(Image.fromarray(RAMP).convert("P"), "a.png"),
    "grey with alpha": lambda: saved(Image.fromarray(RAMP).convert("LA"), "a.png"),
    "wrong extension": lambda: saved(Image.fromarray(RAMP), "a.jpg", format="PNG"),
    "dicom": lambda: dicom(DEEP),
    "dicom without extension": lambda: dicom(DEEP, "IM0001"),
    "dicom signed": lambda: dicom(DEEP.astype(np.int16) - 2000),
    "dicom monochrome1": lambda: dicom(4080 - DEEP, photometric="MONOCHROME1"),
    "dicom rle": lambda: dicom(DEEP, syntax=pydicom.uid.RLELossless),
    "dicom rescaled through its window": lambda: dicom(
        DEEP, RescaleSlope=0.5, RescaleIntercept=-1000, WindowCenter=20, WindowWidth=2041
    ),
    "array": lambda: RAMP,
    "deep array": lambda: DEEP,
    "pil": lambda: Image.fromarray(DEEP),
}
COLOURED = {
    "png": lambda: saved(Image.fromarray(COLOURS), "a.png"),
    "deep png": lambda: written("a.png", imagecodecs.png_encode(COLOURS.astype(np.uint16) * 16)),
    "deep planar tiff": lambda: tiff(
        np.moveaxis(COLOURS.astype(np.uint16) * 16, -1, 0), photometric="rgb", planarconfig="separate"
    ),
    "cmyk jpeg": lambda: saved(Image.fromarray(COLOURS).convert("CMYK"), "a.jpg", quality=100),
    "dicom": lambda: dicom(COLOURS, photometric="RGB"),
}


@pytest.mark.parametrize("kind", RAMPS)
def test_a_grey_ramp_arrives_as_a_ramp(kind):
    assert np.abs(seen(RAMPS[kind]()) - RAMP).max() <= 1


@pytest.mark.parametrize("kind", COLOURED)
def test_colours_arrive(kind):
    assert np.abs(seen(COLOURED[kind]()) - COLOURS).max() <= 2


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
def test_orientation_is_applied_and_no_exif_is_sent(suffix):
    exif = Image.Exif()
    exif.update({274: 6, 270: "Secret"})
    url = load_scan(saved(Image.fromarray(RAMP), f"a.{suffix}", exif=exif, quality=100, lossless=True)).url
    sent = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert np.abs(np.asarray(sent) - np.rot90(RAMP, -1).astype(int)).max() <= 1 and not sent.info


@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_deep_tiff_is_turned_as_an_ordinary_one(orientation):
    corner, tags = np.array([[0, 51, 102], [153, 204, 255]], np.uint8), [(274, "H", 1, orientation)]
    assert np.array_equal(seen(tiff(corner.astype(np.uint16), extratags=tags)), seen(tiff(corner, extratags=tags)))


@pytest.mark.parametrize(
    ("window", "levels"), [("lung", [60, 230, 236, 255]), ("brain", [0, 0, 129, 255]), ("[40,400]", [0, 102, 128, 255])]
)
def test_the_users_window_overrides_the_files(window, levels):
    units = np.array([[-1000, 0, 40, 1000]], dtype=np.int16)
    assert seen(dicom(units, WindowCenter=0, WindowWidth=10), window=window).tolist() == [levels]


def test_frames():
    series = dicom(np.stack([np.full((4, 4), level, np.uint8) for level in (10, 20, 30)]))
    assert (seen(series, survey=False)[0, 0], seen(series, frame=3)[0, 0]) == (20, 30)
    with pytest.raises(UserError, match="3 slices or frames"):
        seen(series, frame=4)


def test_a_large_image_is_scaled():
    assert seen(saved(Image.new("L", (6000, 3000)), "a.png")).shape == (1024, 2048)


@pytest.mark.slow
def test_bad_images_fail_their_own_questions_by_name(provider):
    whole = Path(saved(Image.effect_noise((200, 200), 60), "good.png")).read_bytes()
    scan = Path(dicom(DEEP, WindowCenter=40, WindowWidth=400)).read_bytes()
    names = [
        written("cut.png", whole[:9000]),
        written("cut.dcm", scan[:-2000]),
        written("notes.jpg", b"text"),
        written("empty.png", b""),
        saved(Image.new("1", (11000, 10000)), "huge.png"),
    ]
    write_rows("q.csv", [{"id": name, "image": name, "question": "What?"} for name in (*names, "good.png", "scan.dcm")])
    assert not run(*provider.plays("model"), "method=direct", "dataset=file", "dataset.path=q.csv")
    assert all(name in answers()[name]["error"] for name in names) and "limit" in answers()["huge.png"]["error"]
    assert (
        answers()["scan.dcm"]["scan"] | {"window": "centre 40, width 400 (the file's)", "frame": 1}
        == answers()["scan.dcm"]["scan"]
    )
    assert len(provider.requests) == 2 and "Secret" not in Path("run/answers.jsonl").read_text()


@pytest.mark.slow
def test_each_pydicom_sample_loads_or_is_refused_with_its_cause():
    loaded, refused = [], {}
    for file in SAMPLES:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            if b"\xe0\x7f\x10\x00" not in file.read_bytes() and b"\x7f\xe0\x00\x10" not in file.read_bytes():
                continue
        try:
            loaded.append(render_slices(file, View())[0][0].mode)
        except UserError as error:
            refused[file.name] = str(error)
    assert set(loaded) == {"L", "RGB"} and len(loaded) >= 80
    assert all(
        name in message and len(message.partition("cannot be read: ")[2]) > 10 for name, message in refused.items()
    )
    assert len(refused) <= 8, refused
