// Logs through OpenTelemetry's SDK, which the environment configures.

const { env } = require("node:process");
const { resourceFromAttributes } = require("@opentelemetry/resources");
const { BatchLogRecordProcessor, LoggerProvider } = require("@opentelemetry/sdk-logs");

const isJson = env.OTEL_EXPORTER_OTLP_PROTOCOL === "http/json";
const { OTLPLogExporter } = require(`@opentelemetry/exporter-logs-otlp-${isJson ? "http" : "proto"}`);

const provider = new LoggerProvider({
  resource: resourceFromAttributes({ "service.name": "shop" }),
  processors: [new BatchLogRecordProcessor({ exporter: new OTLPLogExporter(), maxExportBatchSize: 1000 })],
});
const logger = provider.getLogger("orders");
for (let order = 0; order < 1000; order++) {
  logger.emit({ severityNumber: 13, body: `order ${order} is läte`, attributes: { order } });
}
provider.shutdown();
