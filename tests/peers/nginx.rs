//! nginx between the application and the agent, with `grpc_pass`.

use std::fs;
use std::net::TcpStream;
use std::path::Path;
use std::process::Command;

use ackline::{Consumer, Entry, Sender, SessionConfig};
use futures::TryStreamExt;
use rustix::process::Signal;
use tempfile::TempDir;

use crate::process::{AgentProcess, Running, free_address, wait_until};
use crate::support::*;

const NGINX: &str = "/usr/sbin/nginx";
/// A call is one request, whose body never ends. By default nginx cuts it after 1 MiB.
const ANY_BODY_SIZE: &str = "client_max_body_size 0;";

struct Nginx {
    process: Running,
    _dir: TempDir,
    address: String,
}

impl Nginx {
    fn start(agent: &AgentProcess, settings: &str) -> Self {
        assert!(Path::new(NGINX).exists(), "{NGINX} is missing: {HOW_TO_INSTALL}");
        let (dir, address, upstream) = (TempDir::new().unwrap(), free_address(), &agent.address);
        let config = format!(
            "daemon off; pid nginx.pid; worker_shutdown_timeout 200ms; events {{}}
            http {{
                access_log off;
                client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
                uwsgi_temp_path temp; scgi_temp_path temp;
                server {{
                    listen {address} http2;
                    {settings}
                    location / {{ grpc_pass grpc://{upstream}; }}
                }}
            }}"
        );
        fs::write(dir.path().join("nginx.conf"), config).unwrap();
        let mut command = Command::new(NGINX);
        command.arg("-p").arg(dir.path()).args(["-c", "nginx.conf", "-e", "error.log"]);
        let mut process = Running::spawn(command.args(["-g", "error_log error.log;"]));
        wait_until("nginx to listen", || {
            assert!(process.0.try_wait().unwrap().is_none(), "nginx has ended");
            TcpStream::connect(&address).is_ok()
        });
        Self { process, _dir: dir, address }
    }
}

impl Drop for Nginx {
    /// SIGKILL would leave its workers behind.
    fn drop(&mut self) {
        self.process.signal(Signal::TERM);
        self.process.wait();
    }
}

fn through_nginx(settings: &str, work: impl AsyncFn(Stack, &Nginx, &mut AgentProcess) + Sync) {
    on_both_transports(|transport| {
        let mut agent = AgentProcess::start(&["--transport", transport], "");
        let nginx = Nginx::start(&agent, settings);
        as_application(transport, &nginx.address, async |stack| {
            work(stack, &nginx, &mut agent).await
        });
    });
}

async fn expect_records(consumer: &mut Consumer, numbers: std::ops::Range<usize>) {
    for number in numbers {
        let Some(Entry::Record(next)) = consumer.try_next().await.unwrap() else { panic!("a gap") };
        assert!(next.payload() == record(number).as_bytes(), "record {number} is another");
    }
    consumer.commit().await.unwrap();
}

async fn expect_each_once(sender: &Sender, agent: &AgentProcess, count: usize) {
    sender.close(PATIENCE).await.unwrap();
    assert_eq!(sender.counters().in_doubt, 0);
    assert!(agent.run(&["read"], "") == lines(count));
}

#[test]
fn one_call_carries_many_megabytes_and_a_record_above_the_stock_limit() {
    through_nginx(ANY_BODY_SIZE, async |stack, _, agent| {
        let sender = stack.sender(SessionConfig::default());
        for number in 0..10_000 {
            sender.feed(record(number)).await.unwrap();
        }
        expect_each_once(&sender, agent, 10_000).await;
        assert_eq!(sender.counters().calls_made, 1);
        expect_records(&mut stack.client().consumer("default", "c").await.unwrap(), 0..10_000)
            .await;

        let large = stack.sender(SessionConfig { max_record_bytes: 6 << 20, ..Default::default() });
        large.send(vec![0; 5 << 20]).await.unwrap();
    });
}

#[test]
fn closing_idle_streams_goes_unnoticed() {
    for timeout in ["grpc_read_timeout 300ms;", "client_body_timeout 300ms;"] {
        through_nginx(&format!("{ANY_BODY_SIZE} {timeout}"), async |stack, _, agent| {
            let sender = stack.sender(SessionConfig::default());
            sender.send(record(0)).await.unwrap();
            let mut consumer = stack.client().waiting().consumer("default", "c").await.unwrap();
            let produce = async {
                for number in 1..4 {
                    let errors = sender.counters().errors;
                    until(|| sender.counters().errors > errors).await;
                    sender.send(record(number)).await.unwrap();
                }
            };
            let consume = async {
                for number in 0..4 {
                    expect_records(&mut consumer, number..number + 1).await;
                }
            };
            futures::join!(produce, consume);
            expect_each_once(&sender, agent, 4).await;
        });
    }
}

#[test]
fn reloads_in_mid_transfer_go_unnoticed() {
    through_nginx(ANY_BODY_SIZE, async |stack, nginx, agent| {
        let sender = stack.sender(SessionConfig::default());
        sender.send(record(0)).await.unwrap();
        let mut consumer = stack.client().consumer("default", "c").await.unwrap();
        let mut count = 1;
        for _ in 0..3 {
            let calls = sender.counters().calls_initialized;
            nginx.process.signal(Signal::HUP);
            while sender.counters().calls_initialized == calls {
                assert!(count < 500_000, "the old worker never ends its calls");
                for number in count..count + 200 {
                    sender.feed(record(number)).await.unwrap();
                }
                expect_records(&mut consumer, count - 1..count + 199).await;
                count += 200;
            }
        }
        expect_each_once(&sender, agent, count).await;
    });
}

#[test]
fn an_agent_that_is_away_behind_it_is_waited_for() {
    through_nginx(ANY_BODY_SIZE, async |stack, _, agent| {
        let sender = stack.sender(SessionConfig::default());
        sender.send(record(0)).await.unwrap();
        agent.kill();
        let receipt = sender.feed(record(1)).await.unwrap();
        until(|| sender.counters().errors >= 3).await;
        agent.restart();
        receipt.await.unwrap();
        expect_each_once(&sender, agent, 2).await;
    });
}
