"""From answers to scores: metrics and judges."""
