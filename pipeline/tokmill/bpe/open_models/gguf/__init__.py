"""This package reads the tokenizer and chat templates in a GGUF file, llama.cpp's format."""
