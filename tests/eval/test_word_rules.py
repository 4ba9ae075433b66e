"""What words alone settle: word scores, closed questions in prose, and the keyless judge's plain cases."""

import pytest

from backends.prompting.words import words
from eval.grading import terms
from eval.grading.closed import settle_closed
from eval.grading.nli_judge import weigh
from eval.grading.overlap import word_scores
from eval.grading.word_rules import read


def table(text):
    return [line.split(" | ") for line in text.strip().splitlines()]


UNEQUAL = table("""
HER2+ | HER2-
-100 HU | 100 HU
<5 mm | >5 mm
5 | .5
Hepatitis A | Hepatitis
Type A | Type B
left to right | right to left
是 | 不是
""")
EQUAL = table("""
xray | X-ray
lung | lungs
5cm | 5 cm
3,000 | 3000
2 | 2.0
+ | +
是 | 是的
gallbladder | Gall bladder
""")
CLOSED = table("""
Is there a fracture? | no | There is a fracture with no displacement. | wrong
Is there a fracture? | no | No idea | wrong
Is there a fracture? | no | No fracture. | right
Is there a fracture? | no | A fracture is not seen. | right
Is there a fracture? | yes | There is a displaced fracture of the femur. | right
Is there a fracture? | no | The fracture is not displaced. | open
Is there a fracture? | yes | There may be a fracture. | open
Is there a fracture? | no | A fracture cannot be excluded. | open
Is there an effusion? | no | The scan does not show an effusion. | right
Is there an effusion? | no | The lungs are clear without effusion. | right
Is there an effusion? | no | No pneumothorax, consolidation or effusion. | right
Is there an effusion? | no | No change in the effusion. | open
Is there an effusion? | yes | No pneumothorax, but there is an effusion. | right
Is the lung normal? | yes | The lung is normal with no lesion | right
Is the lung normal? | no | The lung isn't normal. | right
Is the lung healthy? | no | The lung is abnormal. | right
Is the heart enlarged? | yes | There is cardiomegaly. | right
Is this a CT? | no | This is an MRI. | right
Does the picture contain a liver? | yes | Yes, and there is no lesion in it. | right
Does the picture contain a liver? | yes | Yes or no | wrong
图片中包含肝脏吗? | 不包含 | 不是 | right
图片中包含肝脏吗? | 包含 | 图中没有肝脏。 | wrong
这是CT吗? | 是的 | 是，这是CT。 | right
T1 weighted or T2 weighted? | T2 | T2-weighted | right
T1 weighted or T2 weighted? | T2 | T1 and T2 | wrong
Left lung or right lung? | right | Right lung | right
Left lung or right lung? | right | not on the right | wrong
Left lung or right lung? | right | The right lung, not the left. | right
Lung, liver or heart? | Lung | Lung, liver, heart | wrong
Lung, liver or heart? | Lung | The lungs | right
Lung, liver or heart? | Lung | Lung and heart | wrong
Which is bigger, kidney or liver? | Liver | The liver is bigger than the kidney. | right
Which is bigger, kidney or liver? | Liver | The kidney is larger than the liver. | wrong
Which is bigger, kidney or liver? | Liver | The kidney is smaller than the liver. | right
Which is bigger, kidney or liver? | Liver | Compared with the kidney, the liver is bigger. | right
Which is bigger, the left or the right ventricle? | Left ventricle | The left one | right
Which organ is abnormal, heart or lung? | Heart | The heart is normal. | wrong
Is it right or lower right? | Right | Lower right | wrong
Is it type A or type B? | Type A | It is type B. | wrong
图中脾脏和肝脏哪个更大? | 肝脏 | 肝脏更大 | right
图中脾脏和肝脏哪个更大? | 肝脏 | 脾脏比肝脏更大 | open
""")
GRADED = table("""
Which part of the body is it? | Head | Brain | 3
Which plane? | transverse | horizontal | 4
What expands, causing necrosis? | abscess | the lesion | 1
What is the diagnosis? | pneumonia | I cannot provide a definitive diagnosis, but this is most likely pneumonia | 4
What is the diagnosis? | pneumonia | I cannot determine whether this is pneumonia. | 1
What is the diagnosis? | pneumonia | It could be pneumonia, tuberculosis, or lung cancer. | 2
What is the diagnosis? | pneumonia | Possible causes include tuberculosis, pneumonia, cancer and edema. | 2
What is the diagnosis? | pneumonia | Pneumonia caused by a virus or a bacterium. | 4
What is the diagnosis? | pneumonia | There is no pneumonia. | 1
What is the diagnosis? | Brain edema, brain tumor | A cerebral neoplasm | 3
What is the diagnosis? | Cardiomegaly | The heart appears enlarged. | 4
What is the diagnosis? | Cardiomegaly | The heart is not enlarged. | 1
What is the diagnosis? | Cardiomegaly | A large effusion beside the heart | 1
Where is the liver? | Left | On the left of the image, which is the patient's right. | 4
Which organ is abnormal? | Liver | The organ is abnormal. | 1
What is the largest organ? | Lung | The largest organ is the heart, which lies between the lungs. | 1
What is the largest organ? | Lung | It is the lungs, on both sides of the heart. | 4
Which modality? | X-ray | It is a CT scan. CT uses X-rays. | 1
Which sequence? | MRI, T2 weighted | T1-weighted MRI | 1
What is the status? | HER2+ | HER2 positive | 4
Which way does it flow? | from artery to vein | from vein to artery | 1
Where is it? | Left lung, right kidney | Right lung, left kidney | 1
How many kidneys are there? | 0 | There are no kidneys. | 4
图中最大的器官是什么? | 肝脏 | 图中最大的器官是肝脏。 | 4
图中有什么病? | 肺炎 | 肺癌 | 1
""")


@pytest.mark.parametrize(("reference", "answer"), UNEQUAL)
def test_what_differs_in_meaning_scores_less(reference, answer):
    assert max(word_scores(reference, answer).values()) < 100
    assert read("What is it?", reference, answer).settled in ((3,) if answer in reference.split()[:1] else (1,))


@pytest.mark.parametrize(("reference", "answer"), EQUAL)
def test_what_differs_in_spelling_scores_the_same(reference, answer):
    assert set(word_scores(reference, answer).values()) == set(word_scores(answer, reference).values()) == {100}
    assert read("What is it?", reference, answer).settled == 4


def test_chinese_is_recalled_without_spaces():
    assert word_scores("肝脏", "图中最大的器官是肝脏。")["recall"] == 100


@pytest.mark.parametrize(("question", "reference", "answer", "outcome"), CLOSED)
def test_closed_questions_in_prose(question, reference, answer, outcome):
    assert settle_closed(question, reference, answer) is {"right": True, "wrong": False, "open": None}[outcome]
    if outcome != "open":
        assert (read(question, reference, answer).settled == 4) == (outcome == "right")


@pytest.mark.parametrize(("question", "reference", "answer", "grade"), GRADED)
def test_plain_cases_get_their_grade_at_any_length(question, reference, answer, grade):
    padded = f"Here is my answer. {answer}\nA radiologist should be consulted before anything is decided."
    found = weigh([(question, reference, own) for own in (answer, padded)], lambda pairs: [0.0] * len(pairs))
    assert [evidence.grade(0.3, 0.5) for evidence in found] == [int(grade)] * 2


def test_the_vocabulary_gives_each_phrase_one_meaning():
    rows = [line.split("\t") for line in terms.TABLE.read_text(encoding="utf-8").splitlines()[1:]]
    for term, _, kind_of, part_of, synonyms in rows:
        for phrase in (term, *filter(None, synonyms.split(", "))):
            assert terms.terms(phrase) == term.split(), phrase
        assert all(terms.terms(wider) == words(wider) == [wider] for wider in f"{kind_of} {part_of}".split()), term


def test_an_answer_in_another_script_than_its_reference_is_not_guessed_to_be_wrong():
    found = weigh([("图中有什么病?", "肺炎", answer) for answer in ("Pneumonia", "肺癌")], lambda pairs: [])
    assert [evidence.unreadable for evidence in found] == [True, False]
