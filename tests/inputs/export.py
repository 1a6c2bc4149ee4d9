"""Logs through OpenTelemetry's SDK, which the environment configures."""

import os

from opentelemetry.logs import SeverityNumber
from opentelemetry.sdk.logs import LoggerProvider
from opentelemetry.sdk.logs.export import BatchLogRecordProcessor
from opentelemetry.sdk.resources import Resource

if os.environ["OTEL_EXPORTER_OTLP_COMPRESSION"] == "none":
    del os.environ["OTEL_EXPORTER_OTLP_COMPRESSION"]
if os.environ["OTEL_EXPORTER_OTLP_PROTOCOL"] == "grpc":
    from opentelemetry.exporter.otlp.proto.grpc.log_exporter import OTLPLogExporter
else:
    from opentelemetry.exporter.otlp.proto.http.log_exporter import OTLPLogExporter

provider = LoggerProvider(resource=Resource.create({"service.name": "shop"}))
provider.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
logger = provider.get_logger("orders")
for order in range(1000):
    logger.emit(
        severity_number=SeverityNumber.WARN,
        body=f"order {order} is läte",
        attributes={"order": order},
    )
provider.shutdown()
