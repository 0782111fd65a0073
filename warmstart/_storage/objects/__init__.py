"""Object stores, through obstore: s3://, gs:// and az://."""

from warmstart._storage.objects.ranges import READ_MEMORY
from warmstart._storage.objects.storage import ObjectStorage
from warmstart._storage.objects.upload import upload_memory

__all__ = ["READ_MEMORY", "ObjectStorage", "upload_memory"]
