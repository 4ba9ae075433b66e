"""From a file to what a viewer would show."""
