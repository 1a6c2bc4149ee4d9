//! Credentials and TLS towards NATS.

use std::fs;

use async_nats::ConnectOptions;
use serde_json::json;

use crate::cluster::Cluster;
use crate::process::AgentProcess;
use crate::steps::{preload, restart_with};

#[test]
fn a_refused_password_or_permission_pauses_and_no_password_is_logged() {
    let mut cluster = Cluster::start(
        1,
        r#"authorization { users: [
            { user: admin, password: admin }
            { user: host, password: "p@ss-right", permissions: {
                publish: ["logs.app", "$JS.API.STREAM.NAMES", "$JS.API.STREAM.INFO.LOGS", "$JS.API.STREAM.MSG.GET.LOGS"]
                subscribe: "_HOST.>"
            } }
        ] }"#,
    );
    cluster.options = ConnectOptions::with_user_and_password("admin".into(), "admin".into());
    cluster.put_stream("CREATE", json!({}));
    let mut agent = AgentProcess::prepare(&["--log-level", "trace"], "");
    preload(&agent, ["a"]);
    let in_url = cluster.table("logs.app").replace("nats://", "nats://host:p%40ss-right@");
    let attempts = [
        (
            cluster.table("logs.app") + "user = 'host'\npassword = 'p@ss-wrong'",
            "authorization violation",
        ),
        (
            cluster.table("logs.other") + "user = 'host'\npassword = 'p@ss-right'",
            "Permissions Violation for Publish",
        ),
    ];
    for (table, expected) in attempts {
        restart_with(&mut agent, &(table + "\ninbox_prefix = '_HOST'"));
        agent.wait_for_log(expected);
    }
    restart_with(&mut agent, &in_url);
    agent.wait_for_log("_INBOX.*.*");
    assert_eq!(cluster.count(), 0);
    restart_with(&mut agent, &(in_url + "inbox_prefix = '_HOST'"));
    cluster.wait_for(1);
    assert_eq!(cluster.payloads(), ["a"]);
    assert!(!agent.log().contains("ss-right") && !agent.log().contains("ss-wrong"));
}

#[test]
fn an_nkey_file_is_read_as_editors_save_it() {
    // The key whose seed is the bytes 0 to 31.
    let seed = "SUAAAAICAMCAKBQHBAEQUCYMBUHA6EARCIJRIFIWC4MBSGQ3DQOR4H776Y";
    let public = "UAB2CB576PHBBPQ5ODORRZ2LYCMWPZGWGCN2KDK7DXOIMZASKUY3RLKK";
    let mut cluster =
        Cluster::start(1, &format!("authorization {{ users: [{{ nkey: {public} }}] }}"));
    cluster.options = ConnectOptions::with_nkey(seed.into());
    cluster.put_stream("CREATE", json!({}));
    let mut agent =
        AgentProcess::prepare(&[], &(cluster.table("logs.{host}") + "nkey_file = 'user.nk'"));
    let forms = [
        format!("\u{feff}{seed}\r\n"),
        format!("{seed}\n{public}"),
        format!("-----BEGIN USER NKEY SEED-----\n{seed}\n------END USER NKEY SEED------\n"),
    ];
    for (count, text) in (1..).zip(forms) {
        fs::write(agent.path("user.nk"), text).unwrap();
        agent.restart();
        agent.run(&["send"], "a\n");
        cluster.wait_for(count);
    }
    assert_eq!(cluster.messages()[0].subject.split('.').count(), 2);
}

#[test]
fn tls_checks_the_server_and_shows_a_client_certificate() {
    let files = tempfile::TempDir::new().unwrap();
    let [(server, server_key), (client, client_key)] = ["server", "client"].map(|name| {
        let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (certificate, key) =
            (files.path().join(name), files.path().join(format!("{name}.key")));
        fs::write(&certificate, made.cert.pem()).unwrap();
        fs::write(&key, made.signing_key.serialize_pem()).unwrap();
        (certificate, key)
    });
    let tls = format!(
        "tls {{ cert_file: {server:?}, key_file: {server_key:?}, ca_file: {client:?}, verify: true, timeout: 20 }}"
    );
    let mut cluster = Cluster::start(1, &tls);
    cluster.options = ConnectOptions::new()
        .add_root_certificates(server.clone())
        .add_client_certificate(client.clone(), client_key.clone());
    cluster.put_stream("CREATE", json!({}));
    let table = |ca| {
        let tls =
            format!("tls = {{ ca = {ca:?}, certificate = {client:?}, key = {client_key:?} }}");
        cluster.table("logs.app") + &tls
    };
    let mut agent = AgentProcess::start(&[], &table(&client));
    agent.run(&["send"], "a\n");
    agent.wait_for_log("invalid peer certificate");
    restart_with(&mut agent, &table(&server));
    cluster.wait_for(1);
}
