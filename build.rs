//! Generates the protobuf messages with `protox`, so that nobody needs `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files = ["unified_agent.proto", "consumers.proto", "storage.proto"];
    let descriptors = protox::compile(files, ["proto"])?;
    prost_build::Config::new().bytes(["."]).include_file("messages.rs").compile_fds(descriptors)?;

    // `cfg(sockets)` stands for "some feature that speaks HTTP/2 over sockets".
    println!("cargo::rustc-check-cfg=cfg(sockets)");
    let enabled = |feature| std::env::var_os(format!("CARGO_FEATURE_{feature}")).is_some();
    if ["TONIC", "SMOL", "ASYNC_STD", "TLS", "TRACING", "HTTP", "SYSLOG"].into_iter().any(enabled) {
        println!("cargo::rustc-cfg=sockets");
    }
    Ok(())
}
