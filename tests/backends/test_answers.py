"""Finding the answer, a judge's grade and the chosen option in replies as models write them."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.local.thinking import CLOSING
from backends.prompting.answers import find_answer
from backends.prompting.choices import read_choice
from backends.prompting.parsing import is_abstention, is_refusal, read_form, read_prose
from backends.prompting.prompts import form_of
from signatures.judge import GradeAnswer
from signatures.mccot import SynthesizeAnswer

THINKING = [
    "<think>{}</think>",
    "{}</think>\n\n",
    "<unused94>thought\n{}<unused95>",
    "<|channel>thought\n{}<channel|>",
    "[THINK]{}[/THINK]",
    "◁think▷{}◁/think▷",
    "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>",
]
MARKED = [
    "Rationale: below the chest.\nAnswer: {}",
    "Rationale: below the chest. Answer: {}",
    "**Final Answer:** **{}**",
    "<answer>{}</answer>",
    "Not MRI. <answer>\n{}\n</answer> Done.",
    "So it is $\\boxed{{\\text{{{}}}}}$.",
    "Answer: \\boxed{{{}}}",
    "It is <|begin_of_box|>{}<|end_of_box|>.",
    "Answer: {}\nConfidence: 90%",
    "Answer: {} (Confidence: high)",
    "Answer: {}\r\n**Explanation:** it is not MRI.",
    "Answer: {}\nQuestion: And the next?\nAnswer: MRI",
    'Answer: {}\nNote: one reader wrote "Unsure. Answer: MRI".',
    "Answer: {}\n\nAn MRI would show the soft tissues in far more detail than this.",
    '```json\n{{"rationale": "Not MRI", "answer": "{}"}}\n```',
    "## Thinking\nMaybe MRI.\n\n## Final Response\n{}",
]
UNMARKED = [
    "<reasoning>MRI?</reasoning>\n{}",
    "Rationale: no MRI Answer: {}",
    "USER: What? ASSISTANT: {}",
    "Answer: " * 99 + "{}",
    "{}",
    "{}<end_of_turn>",
    "{}\nConfidence: 90%",
    "It is not MRI. Therefore, the answer is {}",
    "答案：{}",
]
answers = st.sampled_from(
    ["CT", "left lung", "HER2-", "-100 HU", "<5 mm", "No", "Type A", "肝脏", "T2-weighted", "3.5"]
)
thoughts = st.sampled_from(["", *(own.format("Maybe MRI.\nAnswer: MRI\nResult: 2\n") for own in THINKING)])


@pytest.mark.parametrize("layout", MARKED + UNMARKED)
def test_layouts(layout):
    assert find_answer(layout.format("CT")) == read_prose(layout.format("CT"), "Answer") == "CT"


@given(thoughts, st.sampled_from(MARKED + UNMARKED), answers)
def test_the_answer_is_found_after_any_thinking(thought, layout, answer):
    assert find_answer(thought + layout.format(answer)) == answer


@pytest.mark.parametrize("layout", [layout for layout in MARKED if "Question" not in layout and "##" not in layout])
def test_a_stage_with_a_rationale_finds_the_same_answer(layout):
    assert (
        read_form(THINKING[2].format("Answer: MRI") + layout.format("CT"), form_of(SynthesizeAnswer))["answer"] == "CT"
    )


@given(st.lists(st.sampled_from([*MARKED, *THINKING, *UNMARKED, "\n", '"', "{", "**"]), max_size=4).map("".join))
def test_finding_twice_changes_nothing(reply):
    assert find_answer(find_answer(reply)) == find_answer(reply)


@pytest.mark.parametrize(
    "reply",
    ["<think>\nMaybe MRI", "<unused94>thought\nAnswer: MRI", "<|channel>thought\nCT", "Rationale: the chest is"],
)
def test_a_reply_that_is_cut_before_its_answer_has_none(reply):
    assert find_answer(reply) == ""


@pytest.mark.parametrize(
    "reply", ["Left lung: opacity\nRight lung: clear", "I cannot answer that.", "The organs are:\n\n- liver\n- spleen"]
)
def test_plain_answers_stay_whole(reply):
    assert find_answer(reply) == find_answer(f"Answer: {reply}") == reply


@given(thoughts)
@pytest.mark.parametrize(
    ("reply", "grade"),
    [
        ("Grade: 1", "1"),
        ("**Score:** 3/4", "3"),
        ("Result:\u200b4", "4"),
        ("Result：４", "4"),
        ("\\boxed{3}", "3"),
        ('{"grade": 3}', "3"),
        ('Result: 1\nIt said "Fine. Result: 4"', "1"),
        ('Result: 1\nIt said "Fine.\nResult: 4"', "1"),
        ("Result: 1\nIt said:\n> Result: 4", "1"),
        ('Result: 1\nIt said {"result": 4}', "1"),
        ('It said "Fine. Result: 4"', None),
        ("Answer: 2", None),
    ],
)
def test_a_judges_grade(reply, grade, thought):
    assert read_form(thought + reply, form_of(GradeAnswer)).get("result") == grade


def test_a_disclaimer_before_an_answer_is_no_refusal():
    assert not is_refusal("I cannot provide a definitive diagnosis, but this is most likely pneumonia")
    assert is_refusal("I cannot provide a diagnosis, but a radiologist can.")


OPTIONS = {"A": "Pneumonia", "B": "Vitamin D deficiency", "C": "C. difficile colitis", "D": "Left lung"}
CHOICES = {
    "A": ["The answer is A", "A", "a.", "A) Pneumonia", "It looks like pneumonia.", "I think the answer is A because"],
    "B": [
        "(b)",
        "(B) Vitamin D deficiency",
        "vitamin D deficiency",
        "**B**",
        "B. Option A is wrong.",
        "答案是B",
        "b: rickets",
    ],
    "C": ["It is C. difficile colitis.", "Not A. I would choose C.", "(A) is wrong, (C) is right", "\\boxed{C}"],
    "D": [
        "The answer is D. Pneumonia would be denser.",
        "Answer is d",
        "The left lungs",
        "Option D",
        "D\n\nPneumonia would be denser.",
        "It is not pneumonia but the left lung.",
    ],
    None: [
        *(
            "A mass is seen",
            "The answer is a mass",
            "",
            "E",
            "(E)",
            "A or B",
            "A, B",
            "(A) and (C)",
            "Not A",
            "I cannot tell",
        ),
        *(
            "There is no pneumonia.",
            "(B) Pneumonia",
            "B. Pneumonia",
            "A. Pneumonia\nB. Vitamin D deficiency",
            "B cells",
            "<think>A",
        ),
        *("Pneumonia or the left lung", "Hepatitis B.", "Pneumonia is unlikely.", "D-dimer", "(A). Or maybe (B)."),
    ],
}


@pytest.mark.parametrize(("reply", "letter"), [(reply, letter) for letter in CHOICES for reply in CHOICES[letter]])
def test_choices(reply, letter):
    assert read_choice(reply, OPTIONS) == letter


@pytest.mark.parametrize(
    ("options", "reply", "letter"),
    [
        (["Yes", "No"], "No, it is not.", "B"),
        (["Yes", "No"], "No idea", None),
        (["Left lung", "Left lung and heart"], "It shows the left lung and heart.", "B"),
        (["CT", "MRI", "A and B"], "A and B", "C"),
        (["B", "A"], "(A) B", "A"),
        (["D", "C", "A", "B"], "B. C", "B"),
        (["HER2+", "HER2-"], "The tumour is HER2-.", "B"),
        (["5 mm", "<5 mm", "2.5 mm"], "It measures 2.5 mm", "C"),
        (["E. coli", "b", "c", "d", "Listeria"], "E. coli is seen", "A"),
    ],
)
def test_options_that_resemble_letters_or_one_another(options, reply, letter):
    assert read_choice(reply, dict(zip("ABCDE", options, strict=False))) == letter


@pytest.mark.parametrize(
    ("reply", "letter"),
    [
        ("The likeliest organ is (B) Spleen. Liver and kidney are less likely.", "B"),
        ("The organ is (B) Spleen.\n\nIt lies opposite the liver, above the kidney.", "B"),
        ("Answer: \\( B \\)", "B"),
        ("$B$", "B"),
        ("Answer: $\\mathbf{B}$", "B"),
        ("\\[ \\text{B} \\]", "B"),
        ("the answer is B with confidence 90", "B"),
        ("A and D do not fit, so B.", "B"),
        ("A and D are wrong. That leaves B.", "B"),
        ("A is a poor fit. B fits better.", None),
        ("A is a poor fit. Option B fits better.", None),
        ("A and D do not fit.", None),
        ("We can eliminate option A.", None),
        ("Option A is eliminated.", None),
    ],
)
def test_replies_that_weigh_the_options(reply, letter):
    assert read_choice(reply, dict(zip("ABCD", ["Liver", "Spleen", "Kidney", "Heart"], strict=True))) == letter


@pytest.mark.parametrize(
    ("reply", "abstains"),
    [
        ("I cannot determine this from the image", True),
        ("I'm sorry, but I can’t tell. Please consult a radiologist.", True),
        ("Based on this image alone, it is not possible to say whether there is an effusion.", True),
        ("The cause cannot be reliably determined.", True),
        ("There is not enough information.", True),
        ("Unknown", True),
        ("无法确定", True),
        ("There isn't enough information to say.", True),
        ("The image is blurry, so I cannot determine this.", True),
        ("The image quality is too poor to assess this.", True),
        ("I can neither confirm nor exclude a nodule.", True),
        ("I can't be sure.", True),
        ("More information is needed to answer this.", True),
        ("Looking at the image, I cannot determine this.", True),
        ("The image is not clear enough to tell.", True),
        ("The image quality is insufficient to make a determination.", True),
        ("I would need more information to answer.", True),
        ("I cannot determine this, but a CT is recommended.", True),
        ("Yes (I am not certain)", False),
        ("Liver - not sure though", False),
        ("On the left, although it is hard to say.", False),
        ("The lungs are not clear.", False),
        ("I cannot identify any nodule.", False),
        ("Indeterminate nodule in the left lung", False),
        ("I cannot be sure, but it is most likely pneumonia.", False),
        ("It is hard to tell, but there is a small effusion.", False),
        ("Yes, but I cannot determine its size.", False),
        ("Pneumonia. The organism cannot be determined.", False),
        ("A mass of unknown origin", False),
        ("I cannot see a fracture.", False),
        ("No", False),
    ],
)
def test_abstentions(reply, abstains):
    assert is_abstention(reply) == abstains


@given(st.permutations(list(OPTIONS.values())), st.sampled_from("ABCD"), st.sampled_from(MARKED), thoughts)
def test_a_choice_is_read_in_any_order_and_layout(texts, letter, layout, thought):
    options = dict(zip("ABCD", texts, strict=True))
    for answer in (letter, options[letter], f"({letter}) {options[letter]}", f"{letter}. {options[letter]}"):
        assert read_choice(thought + layout.format(answer), options) == letter


@pytest.mark.parametrize(("opening", "closing"), CLOSING.items())
def test_every_tag_that_a_local_reply_keeps_is_known(opening, closing):
    thought = f"{opening}analysis<|message|>MRI?"
    assert (find_answer(thought), find_answer(f"{thought}{closing}CT")) == ("", "CT")
