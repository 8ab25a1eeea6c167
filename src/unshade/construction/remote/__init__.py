"""The editor and the judge that call OpenAI's API, and the accounting of their paid requests."""
