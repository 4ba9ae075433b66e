"""The methods that MC-CoT is compared with. docs/methods.md gives their sources and our departures."""
