"""The Celery settings that the coordinator and the workers share. A message carries only jobs' ids."""

from celery import Celery

TASK = "orch.job"


def queue_of(worker: str) -> str:
    return f"orch.{worker}"


def configure_celery(app: Celery, broker: str) -> Celery:
    app.conf.update(
        broker_url=broker,
        broker_connection_max_retries=None,
        broker_connection_retry_on_startup=True,
        # A lost job is the coordinator's to notice. Emulated acks would only add round trips.
        broker_transport_options={"socket_timeout": 10, "ack_emulation": False},
        accept_content=["json"],
        task_serializer="json",
        task_ignore_result=True,
        # The coordinator sends a job only for a free slot. A limit here would only delay it.
        worker_prefetch_multiplier=0,
        worker_enable_remote_control=False,
        worker_hijack_root_logger=False,
    )
    return app
