defaults:
  - file
  - _self_

stream: null         # whether to read a chunk at a time; null does so above 100 MB, and for a folder of shards
chunk_megabytes: 16  # of the file, in one chunk
