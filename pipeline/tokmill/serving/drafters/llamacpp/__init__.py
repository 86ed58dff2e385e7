"""llama.cpp's drafters."""
