"""A manifest holds a few values about its whole folder, as JSON."""

import enum


class SettingKey(enum.StrEnum):
    """The values are the spellings that folders store."""

    OPTIONS = "options"  # the options that decided the results
    SAVED_STATE = "notes"  # the last run's `Spec.saved_state`
    REDUCED = "reduced"  # a hash of what the reduce stage last read, and the figures that it gave
    JOB_FILES = "assembled"  # the size of each file that the job's `reduce` wrote, by its name
    ORDER = "order"  # the ids of the files of each log in the order of time, when one last expired
    REPORTED = "reported"  # what runs have told the user of their budgets: see totals/reported.py
    FOLDER_MEMORY = "memory"  # whether the folder is a ledger, and what it knows of its input files
