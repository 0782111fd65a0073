"""Submit jobs to a warmstart service, and follow them."""

from warmstart._client.client import Client, JobHandle

__all__ = ["Client", "JobHandle"]
