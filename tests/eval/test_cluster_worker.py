"""A Ray worker, without Ray around it."""

from PIL import Image

from backends.imaging.images import View
from eval.questions import Question
from eval.runs.ray_worker import Worker
from eval.runs.runner import scan_loader
from eval.settings import compose
from programs.build import recipe_of


def test_a_worker_shows_all_images_of_a_question_in_order_with_no_shared_disk(provider, served, workplace):
    names = ("wide.png", "tall.png")
    for name, size in zip(names, ((40, 20), (20, 40)), strict=True):
        Image.new("L", size, 90).save(name)
    scans = list(map(scan_loader(View()), names))
    for name in names:
        (workplace / name).unlink()
    settings, worker = compose("run", [*served, "method=direct"]), Worker()
    worker.begin(settings, recipe_of(settings).build, None, 1)
    question = Question("1", names[0], names[0], "What changed?", more_images=names[1:], more_paths=names[1:])
    assert worker.answer(question, *scans)["error"] is None
    assert [image.size for image in provider.requests[-1].images] == [(40, 20), (20, 40)]
