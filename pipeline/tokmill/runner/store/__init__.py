"""The output folder: its manifest, its parts, and which inputs they belong to."""
