"""This package has llama.cpp's drafters."""
