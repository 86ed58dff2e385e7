"""`tokmill report` makes one HTML file from an output folder."""
