"""From a signature to text and back."""
