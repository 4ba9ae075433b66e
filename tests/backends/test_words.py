"""The normaliser keeps what carries meaning, and nothing else."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from backends.prompting.words import words

SAME = """
xray|X-ray|x ray|X-rays; lung|lungs|The Lungs.|**lung**; 5cm|5 cm|5.0 cm|five centimetres|5-cm; 3,000|3000; 2|2.0|two|+2
+|+.; .5|0.5|0.50; 是的|是|是的。; 肝脏|肝; 两个|2个; HER2+|her2 +|HER-2+|HER2 (+); HER2-|HER2−|HER2(-); -100 HU|−100HU
<5 mm|< 5mm|less than five millimeters; ≥3|>= 3|at least 3; 5x3cm|5 × 3 cm; 50%|50 percent; twenty-one|21; fifth|5th
Hepatitis A|hepatitis a; Type A dissection|type a dissection; grade II|Grade 2; stage IV|stage 4; a mass|mass|masses
vertebrae|vertebra; bronchi|bronchus; metastases|metastasis; arteries|artery; sinuses|sinus; abscesses|abscess
diseases|disease; causes|cause; bases|base; stenoses|stenosis; tumour|tumors; haemorrhage|hemorrhage; oedema|edema
non-enhancing|nonenhancing|non enhancing; left-to-right|left to right|left → right; Crohn's|Crohn; Sjögren|Sjogren
T1- or T2-weighted|T1 or T2 weighted; 5-10 mm|5–10mm|5 - 10 mm; ＣＴ|C\u200bT|ct; isn't|is not; ½|1/2; - liver|liver
"""
DIFFERENT = """
HER2+|HER2-|HER2; -100 HU|100 HU; <5 mm|>5 mm|5 mm|≤5 mm; 5|.5|50|5.5|5%; Hepatitis|Hepatitis A|Hepatitis B
Type A|Type B|Type; left to right|right to left; +|-|++|±; 2+|3+|2; ER+/PR-|ER-/PR+; A+|A-|A; 是|不是; 有|没有
vitamin A deficiency|vitamin deficiency; chromogranin A stain|chromogranin stain; enhancing|non-enhancing; 1/2|2/1
CD4+ cells|CD4- cells; ileum|ilium|ileus; organ|organism; AIDS|aid; 3,000|3; T1|T2; ↑|↓; A wave|wave; 肝脏|心脏
"""


def groups(table):
    return [group.strip().split("|") for group in table.strip().replace("\n", ";").split(";")]


@pytest.mark.parametrize("spellings", groups(SAME), ids=str)
def test_spellings_of_one_thing_are_equal(spellings):
    assert words(spellings[0]) and all(words(text) == words(spellings[0]) for text in spellings)


@pytest.mark.parametrize("texts", groups(DIFFERENT), ids=str)
def test_different_things_differ_even_as_sets(texts):
    assert len({frozenset(words(text)) for text in texts}) == len(texts)


phrases = st.lists(
    st.sampled_from([text for group in groups(DIFFERENT) for text in group if len(text) > 2]), max_size=4
)


@given(phrases)
def test_a_list_has_the_words_of_its_items(items):
    assert words(", ".join(items)) == [word for item in items for word in words(item)]


@given(phrases.map(", ".join), st.sampled_from(["{}.", "  {}\n", "**{}**", "({})", '"{}"', "\ufeff{}"]))
def test_wrapping_changes_nothing(text, wrapping):
    assert words(wrapping.format(text)) == words(text)


@given(st.integers(-(10**7), 10**7), st.integers(0, 3), st.sampled_from(["mm", " mm", " HU"]))
def test_a_number_keeps_its_value_however_it_is_written(number, places, unit):
    value = number / 10**places
    for written in (f"{value:,.{places}f}", f"{value:.{places + 2}f}"):
        found, name = words(f"{written}{unit}")
        assert (float(found), name) == (value, unit.strip().lower())


@given(st.text())
def test_any_text_gives_words_without_spaces(text):
    assert all(word and " " not in word for word in words(text))
