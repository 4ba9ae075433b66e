"""From scored runs to comparisons: statistics, breakdowns and tables."""
