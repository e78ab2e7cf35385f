"""Training records. Only the batches need TensorFlow.

Text to records: `creation`, which runs `cleaning`, `examples` and `writing`.
Records to batches: `record_set` opens them with `reading`, and `input` batches them by `pipeline`.
"""
