"""Runs to grade blind, and what their page holds."""

import json
import re

from tests.pages import MARKUP, contents
from tests.studies import questions, scored


def items_of(file="review.html"):
    return json.loads(re.search(r'id="index">(.*)</script>', contents(file))[1])["items"]


def runs_to_review():
    """On 20 questions, `direct` is right on 5 and fails on 2, and `mccot` is right on 15. The judge errs on one."""
    asked, failed = questions(20, 20, extra={"patient": "Doe"}), {"error": "error: 500", "answer": ""}
    return [
        scored("direct", asked, 5, grades={}, results={0: {"answer": " TRUTH0."}, 18: failed, 19: failed}),
        scored("mccot", asked, 15, grades={14: 1}, results={19: {"answer": f"={MARKUP}"}}),
    ]
