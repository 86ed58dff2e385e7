"""This package lays a call's prompt out as the model reads it, and counts its tokens."""
