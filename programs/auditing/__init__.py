"""Audits a score: the checks, the runs that they make, their verdicts and the page."""
