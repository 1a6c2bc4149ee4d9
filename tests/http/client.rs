//! A client that sends exactly what a test says, and can leave a reply unread.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use serde_json::Value;

pub(crate) const LINES: &str = "Content-Type: text/plain";

/// An address, and the headers that every request gets.
#[derive(Clone)]
pub(crate) struct Http {
    pub(crate) address: String,
    headers: Vec<String>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    pub(crate) head: String,
    pub(crate) text: String,
}

impl Http {
    pub(crate) fn new(address: impl ToString) -> Self {
        Self { address: address.to_string(), headers: Vec::new() }
    }

    pub(crate) fn with(&self, header: &str) -> Self {
        let mut more = self.clone();
        more.headers.push(header.into());
        more
    }

    /// A relative path is under `/api/v1/queues/`.
    pub(crate) fn head(&self, method: &str, path: &str, body_len: usize) -> String {
        let base = if path.starts_with('/') { "" } else { "/api/v1/queues/" };
        let mut lines = self.headers.clone();
        if !lines.iter().any(|line| line.starts_with("Host:")) {
            lines.push(format!("Host: {}", self.address));
        }
        let lines = lines.join("\r\n");
        format!(
            "{method} {base}{path} HTTP/1.1\r\n{lines}\r\nConnection: close\r\nContent-Length: {body_len}\r\n\r\n"
        )
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        socket
    }

    pub(crate) fn begin(&self, method: &str, path: &str, body: &[u8]) -> TcpStream {
        let mut socket = self.connect();
        socket.write_all(&[self.head(method, path, body.len()).as_bytes(), body].concat()).unwrap();
        socket
    }

    pub(crate) fn call(&self, method: &str, path: &str, body: &[u8]) -> Reply {
        Reply::read(self.begin(method, path, body))
    }

    pub(crate) fn get(&self, path: &str) -> Reply {
        self.call("GET", path, b"")
    }

    pub(crate) fn post(&self, path: &str) -> Reply {
        self.call("POST", path, b"")
    }

    /// Stores one record a line in the queue `q`.
    pub(crate) fn push(&self, lines: &str) {
        self.with(LINES).call("POST", "q/messages", lines.as_bytes()).ok();
    }

    /// The messages of the consumer `c` of the queue `q`, without waiting.
    pub(crate) fn poll(&self, query: &str) -> Vec<Value> {
        self.get(&format!("q/consumers/c/messages?timeout_ms=0&{query}")).messages()
    }

    /// The text of up to `count` of them.
    pub(crate) fn texts(&self, count: usize) -> Vec<String> {
        texts(&self.poll(&format!("max_messages={count}")))
    }

    pub(crate) fn commit(&self, query: &str) -> u16 {
        self.post(&format!("q/consumers/c/commit?{query}")).status
    }
}

impl Reply {
    pub(crate) fn read(mut socket: impl Read) -> Self {
        let mut all = String::new();
        socket.read_to_string(&mut all).unwrap();
        let (head, text) = all.split_once("\r\n\r\n").unwrap();
        Self { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), text: text.into() }
    }

    pub(crate) fn json(&self) -> Value {
        assert!(self.head.contains("content-type: application/json"), "{self:?}");
        serde_json::from_str(&self.text).unwrap()
    }

    #[track_caller]
    pub(crate) fn ok(&self) -> Value {
        assert_eq!(self.status, 200, "{}", self.text);
        self.json()
    }

    #[track_caller]
    pub(crate) fn error(&self, status: u16) -> String {
        assert_eq!(self.status, status, "{}", self.text);
        self.json()["error"].as_str().unwrap().into()
    }

    #[track_caller]
    pub(crate) fn messages(&self) -> Vec<Value> {
        serde_json::from_value(self.ok()["messages"].take()).unwrap()
    }
}

pub(crate) fn texts(messages: &[Value]) -> Vec<String> {
    messages.iter().map(|message| message["value"].as_str().unwrap().into()).collect()
}
