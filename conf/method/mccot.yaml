_target_: programs.mccot.MCCoT
specialists: ${specialists}
without: []
caption: true
guide: true
synthesizer: llm
