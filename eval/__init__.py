"""Runs any program that it is handed: questions, run folders, scores, comparisons and reports."""
