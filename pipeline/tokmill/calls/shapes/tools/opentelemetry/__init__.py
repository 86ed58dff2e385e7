"""This package reads OpenTelemetry's spans, log events and metrics, which one file may mix.

`shape` sends each of a row's `records` to its reader: `spans`, `events` or `metrics`. Of a span,
`copied_usage` reads the library's figures, `responses` the provider's own, `gaps` says what both
leave out, and `repeats` how it relates to other spans. `accounts` lists every figure that is known.
"""
