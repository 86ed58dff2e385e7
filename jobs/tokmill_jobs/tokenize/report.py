from tokmill_jobs.count.report import answer, sections

__all__ = ["answer", "sections"]
