"""Finding shards and reading byte ranges from them, wherever they are. Nothing here imports torch."""

from torch_i1.storage.cache import default_cache_dir, write_atomically
from torch_i1.storage.listing import list_source
from torch_i1.storage.reader import RangeReader
from torch_i1.storage.shard import Listing, Shard

__all__ = ["Listing", "RangeReader", "Shard", "default_cache_dir", "list_source", "write_atomically"]
