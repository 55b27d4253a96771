"""Times Fusewright's plans beside PyTorch, cuBLAS and cuDNN. README.md gives the method."""
