"""Logs through OpenTelemetry's SDK, which the environment configures."""

import logging
import os

from opentelemetry.sdk._logs import LoggerProvider, LoggingHandler
from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

if os.environ["OTEL_EXPORTER_OTLP_COMPRESSION"] == "none":
    del os.environ["OTEL_EXPORTER_OTLP_COMPRESSION"]
if os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc":
    from opentelemetry.exporter.otlp.proto.grpc._log_exporter import OTLPLogExporter
else:
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter

provider = LoggerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = logging.getLogger("orders")
logger.addHandler(LoggingHandler(logger_provider=provider))
for number in range(1000):
    logger.warning("order %d is läte", number, extra={"order": number})
provider.shutdown()
