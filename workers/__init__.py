"""The Celery worker: its mirrors, and compiles under sccache."""
