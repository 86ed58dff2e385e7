"""`tokmill report`: one HTML file from an output folder."""
