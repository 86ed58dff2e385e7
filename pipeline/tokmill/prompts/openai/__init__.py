"""This package frames prompts as OpenAI's models do, both the hosted ones and gpt-oss."""
