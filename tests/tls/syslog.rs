//! Syslog over TLS, from Python's client.

use std::process::Command;

use crate::pki::{IDENTIFY, MUTUAL, call, start};
use crate::process::{free_address, run, succeeded, wait_until};

const CLIENT: &str = "
import socket, ssl, sys
context = ssl.create_default_context(cafile='ca.pem')
if sys.argv[2] == 'known':
    context.load_cert_chain('client.pem', 'client.key')
host, port = sys.argv[1].split(':')
with context.wrap_socket(socket.create_connection((host, port)), server_hostname='localhost') as tls:
    message = b'<13>1 - - - - - - ' + sys.argv[2].encode()
    tls.sendall(b'%d %s' % (len(message), message))
";

#[test]
fn only_a_client_with_a_certificate_is_heard() {
    let address = free_address();
    let (agent, _) = start("h2", &format!("{MUTUAL}\n[[input]]\nsyslog = 'tls://{address}'"));
    let send = |who| {
        run(
            Command::new("python3")
                .args(["-c", CLIENT, &address, who])
                .current_dir(agent.dir.path()),
            b"",
        )
    };
    send("stranger");
    agent.wait_for_log("a TLS handshake failed");
    succeeded(send("known"));
    wait_until("the message", || {
        call(&agent, &format!("read {IDENTIFY}"), "").stdout == b"known\n"
    });
}
