path: null # Your own variant (.yaml), or compiled prompts (prompts.json).
