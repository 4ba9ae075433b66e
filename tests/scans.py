"""One lopsided head, stored as scanners and converters store volumes."""

import base64
import io
import random
from pathlib import Path

import nibabel
import numpy as np
import pydicom
import tifffile
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset

from backends.imaging.images import View, render_slices

AXIAL, CORONAL, SAGITTAL = (1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1), (0, 1, 0, 0, 0, -1)

HEAD = np.random.default_rng(0).integers(-1000, 1000, (12, 10, 8)).astype(np.int16)
"""Hounsfield units. The axes run to the top of the head, to its back and to its left, as axial slices are shown."""


def drawn(source, **settings):
    """The pixels of each picture that these settings choose."""
    return np.stack(render_slices(source, View(**settings))[0]).astype(int)


def edit(file, **tags):
    dataset = pydicom.dcmread(file)
    dataset.update(tags)
    dataset.save_as(file)


def item(**tags):
    dataset = Dataset()
    dataset.update(tags)
    return dataset


def dicom(values, name="scan.dcm", photometric="MONOCHROME2", syntax=None, bits=None, **tags):
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, photometric, bits or values.dtype.itemsize * 8)
    dataset.update({"PatientName": "Secret^Name", **tags})
    if syntax == pydicom.uid.ImplicitVRLittleEndian:
        dataset.file_meta.TransferSyntaxUID = syntax
    elif syntax:
        dataset.compress(syntax)
    dataset.save_as(name, enforce_file_format=True)
    return name


def sections(orientation=AXIAL, head=HEAD, spacing=(1, 1, 1)):
    """Each slice's pixels, position and pixel spacing, found voxel by voxel. `spacing` is in x, y and z."""
    body = head.transpose()
    along, down = np.array(orientation[:3]), np.array(orientation[3:])
    normal, ends = abs(np.cross(along, down)), np.array(body.shape) - 1
    rows, columns = np.indices((abs(down) @ body.shape, abs(along) @ body.shape))
    for step in range(normal @ body.shape):
        corner = normal * step + ends * ((along < 0) | (down < 0))
        voxels = corner + rows[..., None] * down + columns[..., None] * along
        sizes = [float(abs(down) @ spacing), float(abs(along) @ spacing)]
        yield body[tuple(np.moveaxis(voxels, -1, 0))], (corner * spacing).tolist(), sizes


def series(folder="series", orientation=AXIAL, head=HEAD, spacing=(1, 1, 1), number=2, prefix="IM", **tags):
    """Neither names nor instance numbers are in order, and each slice has a rescale of its own."""
    Path(folder).mkdir(parents=True, exist_ok=True)
    slices = list(enumerate(sections(orientation, head, spacing)))
    random.Random(1).shuffle(slices)
    for name, (step, (values, position, sizes)) in enumerate(slices):
        own = {
            "Modality": "CT",
            "SeriesInstanceUID": f"1.2.3.{number}",
            "SeriesNumber": number,
            "InstanceNumber": name * 5 % len(slices),
            "ImagePositionPatient": position,
            "ImageOrientationPatient": list(orientation),
            "PixelSpacing": sizes,
            "RescaleSlope": 1,
            "RescaleIntercept": -1024 - step,
        }
        dicom((values + 1024 + step).astype(np.uint16), f"{folder}/{prefix}{name}", **own | tags)
    return folder


def enhanced(name="enhanced.dcm", orientation=AXIAL):
    slices = list(sections(orientation))
    random.Random(2).shuffle(slices)
    return dicom(
        np.stack([values for values, _, _ in slices]),
        name,
        SharedFunctionalGroupsSequence=[item(PlaneOrientationSequence=[item(ImageOrientationPatient=[*orientation])])],
        PerFrameFunctionalGroupsSequence=[
            item(PlanePositionSequence=[item(ImagePositionPatient=position)]) for _, position, _ in slices
        ],
    )


def nifti(name="head.nii.gz", axes="RAS", head=HEAD, spacing=(1, 1, 1), kind=nibabel.Nifti1Image):
    image = kind(head.transpose(), np.diag([-spacing[0], -spacing[1], spacing[2], 1]))
    to = nibabel.orientations.axcodes2ornt
    image.as_reoriented(nibabel.orientations.ornt_transform(to("LPS"), to(axes))).to_filename(name)
    return name


def body(count=300, side=32, lesion=None):
    """Soft tissue in air, in voxels of a millimetre, with a ball of 10 mm and 400 HU around slice `lesion`."""
    z, y, x = np.ogrid[:count, :side, :side]
    values = np.where(np.hypot(y - side / 2, x - side / 2) < 0.45 * side, 0, -1000) + 0 * z
    if lesion is not None:
        values[(z - lesion + 1) ** 2 + (y - side // 2) ** 2 + (x - side // 3) ** 2 <= 25] = 400
    return values.astype(np.int16)


def ct(values, name="ct.dcm", **tags):
    """An enhanced CT, which is quicker to write than a folder."""
    shared = item(
        PlaneOrientationSequence=[item(ImageOrientationPatient=[*AXIAL])],
        FrameVOILUTSequence=[item(WindowCenter=40, WindowWidth=400)],
    )
    own = [item(PlanePositionSequence=[item(ImagePositionPatient=[0, 0, z])]) for z in range(len(values))]
    return dicom(
        values,
        name,
        Modality="CT",
        SharedFunctionalGroupsSequence=[shared],
        PerFrameFunctionalGroupsSequence=own,
        **tags,
    )


PINK, GREEN, LABEL = (230, 150, 200), (0, 255, 0), (0, 0, 255)


def glass(width=4096, height=3072, patch=None):
    """Tissue on the left half of a slide, with a green patch of 40 pixels at `patch`."""
    values = np.full((height, width, 3), 245, np.uint8)
    values[:, : width // 2] = PINK
    if patch:
        values[patch[1] : patch[1] + 40, patch[0] : patch[0] + 40] = GREEN
    return values


def slide(values, kind="svs"):
    """A pyramid scanned at 40x, with a blue label, as `svs`, `pages`, `ome` or `dicom`."""
    label, levels = np.full((48, 64, 3), LABEL, np.uint8), [values, values[::4, ::4]]
    if kind == "dicom":
        return _dicom_slide(levels, label)
    options = {"photometric": "rgb", "compression": "zlib", "compressionargs": {"level": 1}}
    tiled = {"tile": (256, 256), "resolution": (4e4, 4e4), "resolutionunit": "CENTIMETER", **options}
    with tifffile.TiffWriter(name := f"{kind}.tif", ome=kind == "ome", shaped=False) as tiff:
        says = {"description": "Aperio Image Library\n|AppMag = 40|MPP = 0.25"} if kind == "svs" else {}
        tiff.write(levels[0], subifds=int(kind == "ome"), **says, **tiled)
        tiff.write(levels[1], subfiletype=int(kind != "svs"), **tiled)
        tiff.write(label, subfiletype=1, description=None if kind == "ome" else "Aperio\nlabel 64x48", **options)
    return name


def _dicom_slide(levels, label):
    Path("wsi").mkdir()
    for name, values in enumerate([label, *levels]):
        height, width, side = *values.shape[:2], 256 if name else 16
        tiles = values.reshape(height // side, side, -1, side, 3).swapaxes(1, 2).reshape(-1, side, side, 3)
        kind = [["ORIGINAL", "LABEL", "NONE"], ["ORIGINAL", "VOLUME", "NONE"], ["DERIVED", "VOLUME", "RESAMPLED"]][name]
        spacing = round(0.00025 * levels[0].shape[1] / width, 6)
        dicom(
            tiles,
            f"wsi/{name}.dcm",
            "RGB",
            SOPClassUID=pydicom.uid.VLWholeSlideMicroscopyImageStorage,
            Modality="SM",
            SeriesInstanceUID="1.2.3",
            ImageType=[kind[0], "PRIMARY", *kind[1:]],
            BurnedInAnnotation="NO" if name else "YES",
            TotalPixelMatrixColumns=width,
            TotalPixelMatrixRows=height,
            DimensionOrganizationType="TILED_FULL",
            SharedFunctionalGroupsSequence=[item(PixelMeasuresSequence=[item(PixelSpacing=[spacing] * 2)])],
        )
    return "wsi"


def pixels(url):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))))


def holds(picture, colour):
    return bool((np.abs(np.atleast_3d(picture).astype(np.int16) - colour) < 40).all(axis=2).any())
