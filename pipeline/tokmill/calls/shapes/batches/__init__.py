"""The files of Batch APIs. OpenAI's are requests and responses in columns: see `own_logs`."""
