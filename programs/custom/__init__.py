"""Users' own methods: any DSPy module or function, made into one that runs as the shipped ones do."""
