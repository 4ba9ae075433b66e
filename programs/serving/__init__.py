"""The page behind `programs.serve`."""
