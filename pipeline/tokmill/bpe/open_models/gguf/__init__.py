"""The tokenizer and chat template in a GGUF file, the format of llama.cpp and Ollama."""
