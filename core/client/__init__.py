"""The only way in to the supervisor: `blocking.Client`, and `aio.AsyncClient` for event loops."""
