"""One lopsided head, stored as scanners and converters store volumes."""

import random
from pathlib import Path

import nibabel
import numpy as np
import pydicom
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
