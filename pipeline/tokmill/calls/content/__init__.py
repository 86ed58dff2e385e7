"""What was said in a call: its messages, parts and tools, read into one shape from any API's."""
