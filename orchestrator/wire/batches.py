"""The size of a batch. It stands alone, since the scheduler may import nothing that does I/O."""

BATCH = 16  # jobs in one message, at most
