//! Syslog from `logger`, from rsyslog and from bare sockets.

use std::collections::BTreeSet;
use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::{TcpStream, UdpSocket};
use std::process::{Command, Stdio};

use rustix::process::Signal;
use serde_json::Value;

use crate::process::{AgentProcess, Running, free_address, run, succeeded, wait_until};
use crate::{messages, texts};

/// An agent with one input, and that input's `host:port`.
fn listening(scheme: &str, settings: &str, of_input: &str) -> (AgentProcess, String) {
    let address = free_address();
    let config = format!("{settings}\n[[input]]\nsyslog = '{scheme}://{address}'\n{of_input}");
    (AgentProcess::start(&[], &config), address)
}

fn wait_for(agent: &AgentProcess, count: usize) -> Vec<Value> {
    wait_until("the messages", || messages(agent, "default").len() >= count);
    messages(agent, "default")
}

fn input_status(agent: &AgentProcess) -> Value {
    agent.run(&["status", "--json"], "").parse::<Value>().unwrap()["inputs"][0].clone()
}

#[test]
fn logger_is_understood_in_each_form_and_on_each_socket() {
    let address = free_address();
    let (host, port) = address.split_once(':').unwrap();
    let table = |url: &str| format!("[[input]]\nsyslog = '{url}'\nmeta = {{ site = 'lab' }}\n");
    let urls = [format!("udp://{address}"), format!("tcp://{address}"), "unix://log.sock".into()];
    let mut agent = AgentProcess::start(&[], &urls.map(|url| table(&url)).concat());
    // The socket's file is left behind.
    agent.restart();
    let remote = format!("--server {host} --port {port}");
    let ways = [
        format!("{remote} --udp --rfc5424 --sd-id a@1 --sd-param k=\"v\""),
        format!("{remote} --udp --rfc3164"),
        format!("{remote} --tcp --rfc5424"),
        format!("{remote} --tcp --octet-count --rfc3164"),
        "--socket log.sock".into(),
    ];
    for (index, way) in ways.iter().enumerate() {
        let mut logger = Command::new("logger");
        logger.args(way.split(' ')).args(["-t", "shop", "--id=42", "-p", "local3.err", "a: b  ü"]);
        succeeded(run(logger.current_dir(agent.dir.path()), b""));
        let message = wait_for(&agent, index + 1).remove(index);
        let fields =
            ["_app", "_pid", "_severity", "_facility", "site"].map(|key| &message["meta"][key]);
        assert!(
            message["value"] == "a: b  ü" && fields == ["shop", "42", "err", "local3", "lab"],
            "{way}: {message}"
        );
        assert!(
            message["meta"]["_host"].is_string() && (index > 0 || message["meta"]["a@1.k"] == "v")
        );
    }
    assert_eq!(agent.run(&["read", "--since", "10min"], "").lines().count(), ways.len());
}

#[test]
fn rsyslog_loses_nothing_over_relp_when_the_agent_is_killed() {
    const COUNT: usize = 4000;
    let (mut agent, address) = listening("relp", "", "");
    let (host, port) = address.split_once(':').unwrap();
    let dir = agent.dir.path().display();
    let config = format!(
        "global(workDirectory=\"{dir}\")\nmodule(load=\"imfile\")\nmodule(load=\"omrelp\")\n\
         input(type=\"imfile\" file=\"{dir}/app.log\" tag=\"app:\")\n\
         if $programname == \"app\" then action(type=\"omrelp\" target=\"{host}\" port=\"{port}\" \
         action.resumeRetryCount=\"-1\" action.resumeInterval=\"1\")\n"
    );
    fs::write(agent.path("rsyslog.conf"), config).unwrap();
    fs::write(
        agent.path("app.log"),
        String::from_iter((0..COUNT).map(|number| format!("line {number}\n"))),
    )
    .unwrap();
    let mut rsyslogd = Command::new("rsyslogd");
    rsyslogd.args(["-n", "-iNONE", "-f"]).arg(agent.path("rsyslog.conf"));
    let _rsyslogd = Running::spawn(rsyslogd.stderr(Stdio::null()));
    let stored = |agent: &AgentProcess| {
        let status: Value = agent.run(&["status", "--json"], "").parse().unwrap();
        status["queues"][0]["next_offset"].as_u64().unwrap_or(0)
    };
    for _ in 0..2 {
        let before = stored(&agent);
        wait_until("some lines", || stored(&agent) > before);
        agent.restart();
    }
    assert!(stored(&agent) < COUNT as u64, "the kills came too late");
    wait_until("every line", || {
        BTreeSet::from_iter(agent.run(&["read"], "").lines()).len() == COUNT
    });
    assert_eq!(messages(&agent, "default")[0]["meta"]["_app"], "app");
}

#[test]
fn relp_answers_only_what_is_on_the_disk() {
    let (mut agent, address) = listening("relp", "max_queue_size = '64KiB'\ncompress = false", "");
    let mut socket = TcpStream::connect(address).unwrap();
    let mut answers = BufReader::new(socket.try_clone().unwrap()).lines().map(Result::unwrap);
    let message = "x".repeat(40_000);
    write!(socket, "1 open 0\n2 syslog 40000 {message}\n").unwrap();
    assert_eq!(answers.nth(4).unwrap(), "2 rsp 6 200 OK");
    writeln!(socket, "3 syslog 40000 {message}").unwrap();
    wait_until("the queue to be full", || agent.run(&["status"], "").contains("full"));
    assert_eq!(rustix::io::ioctl_fionread(&socket), Ok(0));
    agent.run(&["read", "--consumer", "c"], "");
    assert_eq!(answers.next().unwrap(), "3 rsp 6 200 OK");
    agent.restart();
    assert_eq!(messages(&agent, "default").last().unwrap()["offset"], 1);
}

#[test]
fn tcp_is_held_back_by_a_full_queue_and_loses_nothing() {
    let (agent, address) = listening("tcp", "max_queue_size = '1MiB'\ncompress = false", "");
    let lines = String::from_iter((0..40_000).map(|number| format!("{number:01000}\n")));
    let (mut socket, mut read) = (TcpStream::connect(address).unwrap(), String::new());
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| socket.write_all(lines.as_bytes()).unwrap());
        wait_until("the queue to be full", || agent.run(&["status"], "").contains("full"));
        assert!(!writer.is_finished());
        wait_until("every line", || {
            read += &agent.run(&["read", "--consumer", "c"], "");
            read.len() >= lines.len()
        });
    });
    assert!(read == lines);
    assert_eq!(input_status(&agent)["unparsed"], 40_000);
}

#[test]
fn datagrams_that_the_kernel_drops_are_gaps_with_their_count() {
    const COUNT: usize = 30_000;
    let (agent, address) = listening("udp", "", "");
    let (socket, datagram) = (UdpSocket::bind("127.0.0.1:0").unwrap(), [b'x'; 1000]);
    agent.running().signal(Signal::STOP);
    (0..COUNT).for_each(|_| _ = socket.send_to(&datagram, &address).unwrap());
    agent.running().signal(Signal::CONT);
    let stands_for = |message: &Value| {
        message["value"]["detail"]
            .as_str()
            .map_or(1, |it| it.split(' ').next().unwrap().parse().unwrap())
    };
    wait_until("all to be accounted for", || {
        messages(&agent, "default").iter().map(stands_for).sum::<usize>() == COUNT
    });
    assert!(input_status(&agent)["losses"].as_u64() > Some(0));
}

#[test]
fn what_is_too_large_is_a_gap_and_what_has_arrived_outlasts_a_stop_or_a_reload() {
    let (mut agent, address) = listening("tcp", "", "");
    let mut socket = TcpStream::connect(&address).unwrap();
    let (large, larger) = ("x".repeat(1 << 20), "y".repeat(3 << 20));
    write!(socket, "{large}\n{larger}\n{} <13>{larger}<13>a\n<13>no newline", larger.len() + 4)
        .unwrap();
    let config = fs::read_to_string(agent.path("agent.toml")).unwrap();
    fs::write(agent.path("agent.toml"), config + "meta = { is = 'new' }").unwrap();
    agent.running().signal(Signal::HUP);
    wait_until("the new input", || agent.log().matches("listening for syslog").count() == 2);
    TcpStream::connect(&address).unwrap().write_all(b"<13>last\n").unwrap();
    assert!(agent.stop().success());
    agent.restart();
    let stored = messages(&agent, "default");
    assert!(texts(&stored) == [&large, "gap", "gap", "a", "no newline", "last"]);
    assert_eq!(stored[5]["meta"]["is"], "new");
}

#[test]
fn only_allowed_peers_are_heard() {
    for scheme in ["udp", "tcp"] {
        for (allow, heard) in [("'127.0.0.0/8'", 1), ("['192.0.2.0/24', '::1']", 0)] {
            let (agent, address) = listening(scheme, "", &format!("allow = {allow}"));
            match scheme {
                "udp" => {
                    _ = UdpSocket::bind("127.0.0.1:0").unwrap().send_to(b"<13>a", &address).unwrap()
                }
                _ => _ = TcpStream::connect(&address).unwrap().write_all(b"<13>a\n"),
            }
            if heard == 0 {
                agent.wait_for_log("refusing 127.0.0.1");
            }
            assert_eq!(wait_for(&agent, heard).len(), heard);
        }
    }
}
