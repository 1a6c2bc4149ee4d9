//! The OpenTelemetry SDKs of Python, Node and Rust.

use std::path::Path;
use std::process::Command;

use opentelemetry::logs::{LogRecord, Logger, LoggerProvider, Severity};
use opentelemetry_otlp::{Compression, LogExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_proto::tonic::collector::logs::v1::logs_service_client::LogsServiceClient;
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::logs::SdkLoggerProvider;

use crate::process::{AgentProcess, TRANSPORTS, run, succeeded};
use crate::{messages, texts};

const CONFIG: &str = "shared_secret_key = 'key'";

fn installed(path: &str) -> std::path::PathBuf {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(path);
    assert!(path.exists(), "{} is missing: run the tests with tests/run", path.display());
    path
}

/// Runs a program that an operator has configured through the standard variables.
fn export(mut program: Command, address: &str, protocol: &str, queue: &str) {
    program
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", format!("http://{address}"))
        .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol);
    program.env(
        "OTEL_EXPORTER_OTLP_HEADERS",
        format!("authorization=Bearer%20key,ackline-queue={queue}"),
    );
    program.env(
        "OTEL_EXPORTER_OTLP_COMPRESSION",
        if queue.ends_with("gzip") { "gzip" } else { "none" },
    );
    succeeded(run(program.env("no_proxy", "*").env("no_grpc_proxy", "127.0.0.1"), b""));
}

/// Each program logs the same.
fn check(agent: &AgentProcess, queue: &str) {
    let stored = messages(agent, queue);
    assert_eq!(
        texts(&stored),
        Vec::from_iter((0..1000).map(|number| format!("order {number} is läte"))),
        "{queue}"
    );
    let meta = &stored[7]["meta"];
    assert_eq!(
        ["service.name", "_scope", "_severity", "order"].map(|key| &meta[key]),
        ["shop", "orders", "WARN", "7"]
    );
}

#[test]
fn python_exports_over_grpc_and_http() {
    for transport in TRANSPORTS {
        let agent = AgentProcess::start(&["--transport", transport], CONFIG);
        for (address, protocol, queue) in [
            (&agent.address, "grpc", "grpc"),
            (&agent.address, "grpc", "grpc-gzip"),
            (&agent.http_address, "http/protobuf", "http-gzip"),
        ] {
            let mut python = Command::new(installed("target/peers-venv/bin/python"));
            python.arg(installed("tests/inputs/export.py"));
            export(python, address, protocol, queue);
            check(&agent, queue);
        }
    }
}

#[test]
fn node_exports_json_and_protobuf() {
    let agent = AgentProcess::start(&[], CONFIG);
    for (protocol, queue) in
        [("http/json", "json"), ("http/json", "json-gzip"), ("http/protobuf", "protobuf")]
    {
        let mut node = Command::new("node");
        node.arg(installed("tests/inputs/export.cjs"))
            .env("NODE_PATH", installed("target/peers-node/node_modules"));
        export(node, &agent.http_address, protocol, queue);
        check(&agent, queue);
    }
}

#[test]
fn rust_exports_with_zstd_and_is_refused_with_the_right_codes() {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    let _entered = runtime.enter();
    for transport in TRANSPORTS {
        let agent = AgentProcess::start(
            &["--transport", transport],
            &format!("{CONFIG}\nmax_message_size = '1MiB'"),
        );
        let (endpoint, mut metadata) =
            (format!("http://{}", agent.address), tonic::metadata::MetadataMap::new());
        metadata.insert("authorization", "Bearer key".parse().unwrap());
        let exporter = LogExporter::builder()
            .with_tonic()
            .with_endpoint(&endpoint)
            .with_metadata(metadata.clone());
        let provider = SdkLoggerProvider::builder()
            .with_resource(Resource::builder().with_service_name("shop").build())
            .with_batch_exporter(exporter.with_compression(Compression::Zstd).build().unwrap())
            .build();
        let logger = provider.logger("orders");
        for number in 0..1000 {
            let mut record = logger.create_log_record();
            record.set_severity_number(Severity::Warn);
            record.set_body(format!("order {number} is läte").into());
            record.add_attribute("order", number);
            logger.emit(record);
        }
        provider.shutdown().unwrap();
        check(&agent, "default");

        runtime.block_on(async {
            let mut client = LogsServiceClient::connect(endpoint)
                .await
                .unwrap()
                .send_compressed(tonic::codec::CompressionEncoding::Gzip);
            let mut large = tonic::Request::new(
                opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest::default(
                ),
            );
            assert_eq!(
                client.export(large.get_ref().clone()).await.unwrap_err().code(),
                tonic::Code::Unauthenticated
            );
            large.get_mut().resource_logs.push(Default::default());
            large.get_mut().resource_logs[0].schema_url = "x".repeat(2 << 20);
            *large.metadata_mut() = metadata;
            assert_eq!(
                client.export(large).await.unwrap_err().code(),
                tonic::Code::ResourceExhausted
            );
        });
    }
}

#[test]
fn traces_and_metrics_are_refused_over_grpc() {
    use ackline::transport::{Code, Transport};
    use ackline::transports::h2::{H2Transport, Smol};
    use futures::{StreamExt, TryStreamExt, stream};

    let agent = AgentProcess::start(&[], "");
    let transport = H2Transport::new(Smol, agent.address.parse().unwrap());
    for path in [
        "/opentelemetry.proto.collector.trace.v1.TraceService/Export",
        "/opentelemetry.proto.collector.metrics.v1.MetricsService/Export",
    ] {
        let call = async {
            transport.call(path, stream::iter(["".into()]).boxed()).await?.messages.try_next().await
        };
        let status = smol::block_on(call).unwrap_err();
        assert!(
            status.code() == Code::Unimplemented && status.message().contains("only logs"),
            "{status}"
        );
    }
}
