"""Eight model-labelled questions on real scans that ship inside the pydicom package."""

from importlib import resources

from eval.records import Question

_QUESTIONS = (
    ("CT_small.dcm", "What imaging modality was used to take this image?", "CT", "Modality"),
    ("CT_small.dcm", "Which bone is in the centre of the image?", "Vertebra", "Organ"),
    ("examples_overlay.dcm", "Which part of the body is shown?", "Abdomen", "Position"),
    ("examples_overlay.dcm", "Which paired organs lie on either side of the spine?", "Kidneys", "Organ"),
    ("J2K_pixelrep_mismatch.dcm", "Which organ is shown in this scan?", "Brain", "Organ"),
    ("J2K_pixelrep_mismatch.dcm", "In which plane was this scan taken?", "Axial", "Plane"),
    ("examples_ybr_color.dcm", "What kind of scan is this?", "Ultrasound", "Modality"),
    ("examples_ybr_color.dcm", "Which organ is being examined?", "Heart", "Organ"),
)


def demo_image(name: str) -> str:
    return str(resources.files("pydicom") / "data" / "test_files" / name)


def read_demo() -> list[Question]:
    return [
        Question(f"demo-{number}", image, demo_image(image), question, reference, extra={"question_type": kind})
        for number, (image, question, reference, kind) in enumerate(_QUESTIONS, 1)
    ]
