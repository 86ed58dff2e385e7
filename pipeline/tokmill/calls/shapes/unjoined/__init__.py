"""These files read the logs in which a stream has not been joined, so that each event is a row.

A tool's log may have such events among its rows, and is tried first.
"""
