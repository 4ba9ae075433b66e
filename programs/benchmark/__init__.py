"""The loopback server and the timers behind `programs.bench`."""
