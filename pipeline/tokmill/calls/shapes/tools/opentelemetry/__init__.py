"""This package reads OpenTelemetry's spans, log events and metrics, which one file may mix.

`shape` sends each of a row's `records` to its reader: `spans`, `events`, `metrics` or
`claude_code`. A span's usage is settled in `span_usage`, from the library's figures, which
`copied_usage` reads, and the provider's own, which `responses` finds. `gaps` says what both leave
out, and `repeats` how a span relates to other records. `accounts` lists every figure that is known.
"""
