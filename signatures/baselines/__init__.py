"""Signatures of the methods that MC-CoT is compared with."""
