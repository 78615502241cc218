"""What the kernels of a `bakeoff.cpu.Program` are written in: `language`, and explicit `vectors`."""
