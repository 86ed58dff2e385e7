"""This package reads any API's messages, parts and tools into the form of Chat Completions.

Its readers raise a ValueError that names what is wrong. Their `what` is that message's subject.
"""
