"""One form for each word: singular, in American spelling, and a unit as its symbol.

A stemmer would go too far: it makes "organism" an "organ", and "operative" an "operation".
"""

import re
from functools import lru_cache

TENS = "twenty thirty forty fifty sixty seventy eighty ninety".split()
_UNITS = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen seventeen "
    "eighteen nineteen"
).split()
NUMBERS = {word: value for value, word in enumerate(_UNITS)} | {word: 20 + 10 * at for at, word in enumerate(TENS)}
ROMAN = {numeral: str(value) for value, numeral in enumerate("i ii iii iv v vi vii viii ix x xi xii".split(), 1)}

_IRREGULAR = dict(
    pair.split(":")
    for pair in (
        "first:1st second:2nd third:3rd fourth:4th fifth:5th sixth:6th seventh:7th eighth:8th ninth:9th tenth:10th "
        "eleventh:11th twelfth:12th centimeter:cm millimeter:mm micrometer:μm micron:μm um:μm milliliter:ml "
        "milligram:mg kilogram:kg cms:cm grey:gray feet:foot teeth:tooth children:child women:woman men:man "
        "calves:calf halves:half testes:testis pelves:pelvis axes:axis lenses:lens gases:gas irises:iris "
        "atria:atrium septa:septum ova:ovum ostia:ostium diverticula:diverticulum bacteria:bacterium ilia:ilium "
        "epithelia:epithelium hila:hilum labia:labium ganglia:ganglion mitochondria:mitochondrion foramina:foramen "
        "lumina:lumen viscera:viscus apices:apex cortices:cortex varices:varix appendices:appendix calyces:calyx "
        "phalanges:phalanx meninges:meninx pneumothoraces:pneumothorax mris:mri cts:ct"
    ).split()
)
_NO_PLURALS = set(
    "aids ards sars does lens pons pancreas ascites diabetes herpes series species feces always perhaps whereas".split()
)
_LATIN = (
    "bronch|nucle|nucleol|embol|thromb|calcul|sulc|gyr|alveol|glomerul|vill|foc|fung|bacill|cocc|acin|ram|humer|"
    "menisc|thalam|nev|radi|bronchiol|canalicul|malleol"
)
_SPELLINGS = [(re.compile(old), new) for old, new in (
    (r"ae(?=m|cum|cal|ces|di)", "e"),
    (r"^oe|(?<=rrh)oe|(?<=pn)oe|(?<=^[fc])oe(?=t|li)", "e"),
    (r"(?<=..[lmi])our(?=s?$|ed$)", "or"),
    (r"(?<=..[tb])re(?=s?$)", "er"),
)]  # fmt: skip
_PLURALS = [(re.compile(old), new) for old, new in (
    (rf"({_LATIN})i$", r"\1us"),
    (r"(?<=...)ae$", "a"),
    (r"(?<=...)omata$", "oma"),
    (r"(stas|ectas|[a-z]{2}[nbmrc]os|phys|lys|thes)es$", r"\1is"),
    (r"(?<=..)ies$", "y"),
    (r"(ss|x|sh|[^a]ch|..[^aof]us)es$", r"\1"),
    (r"(?<=..[^siu])s$", ""),
)]  # fmt: skip


@lru_cache(maxsize=2**16)
def base_form(word: str) -> str:
    """`word` is in lower case."""
    for pattern, replacement in _SPELLINGS:
        word = pattern.sub(replacement, word)
    if word not in _IRREGULAR and word not in _NO_PLURALS:
        word = next((pattern.sub(singular, word) for pattern, singular in _PLURALS if pattern.search(word)), word)
    return _IRREGULAR.get(word, word)
