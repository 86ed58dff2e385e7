"""Calls to a model, as logs and datasets hold them: messages, tools, reply and usage."""
