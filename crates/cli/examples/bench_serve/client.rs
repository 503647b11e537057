//! A `streamloom serve` process, and just enough HTTP to be its client, well-behaved or not.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

/// Turns a hang into a failure.
pub const PATIENCE: Duration = Duration::from_secs(120);

/// Killed when it is dropped.
pub struct Server {
    pub process: Child,
    pub address: SocketAddr,
}

pub struct Connection(pub BufReader<TcpStream>);

pub struct Reply {
    pub status: u16,
    pub body: Vec<u8>,
    /// Where any binary data begins.
    json_length: usize,
}

impl Server {
    /// Runs a `serve` command on a free port, and waits until it listens.
    pub fn start(command: &mut Command) -> Result<Self> {
        let mut process = command.args(["--port", "0"]).stdout(Stdio::piped()).spawn()?;
        let mut lines = BufReader::new(process.stdout.take().context("no pipe")?).lines();
        let address = lines.find_map(|line| line.ok()?.split_once("http://")?.1.parse().ok());
        let Some(address) = address else {
            anyhow::bail!("the server printed no address, and ended with {}", process.wait()?)
        };
        Ok(Self { process, address })
    }

    pub fn connect(&self) -> Result<Connection> {
        let stream = TcpStream::connect(self.address)?;
        stream.set_nodelay(true)?;
        stream.set_read_timeout(Some(PATIENCE))?;
        Ok(Connection(BufReader::new(stream)))
    }

    pub fn get(&self, path: &str) -> Result<Reply> {
        self.connect()?.exchange(format!("GET {path} HTTP/1.1\r\nHost: test\r\n\r\n").as_bytes())
    }

    /// The value of the first sample of `/metrics` whose line has all of `parts`, or 0.
    pub fn metric(&self, parts: &[&str]) -> Result<f64> {
        let page = String::from_utf8(self.get("/metrics")?.body)?;
        let mut samples = page.lines().filter(|line| !line.starts_with('#'));
        let line = samples.find(|line| parts.iter().all(|part| line.contains(part)));
        Ok(line.and_then(|line| line.rsplit(' ').next()).unwrap_or("0").parse()?)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        _ = self.process.kill();
        _ = self.process.wait();
    }
}

/// The bytes of an inference request. Each of `headers` ends with a line break.
pub fn post(model: &str, headers: &str, body: &[u8]) -> Vec<u8> {
    let start = format!("POST /v2/models/{model}/infer HTTP/1.1\r\nHost: test\r\n{headers}");
    [format!("{start}Content-Length: {}\r\n\r\n", body.len()).as_bytes(), body].concat()
}

/// The same, with binary data after the JSON.
pub fn post_binary(model: &str, json: &Value, binary: &[u8]) -> Vec<u8> {
    let json = json.to_string();
    let header = format!("Inference-Header-Content-Length: {}\r\n", json.len());
    post(model, &header, &[json.as_bytes(), binary].concat())
}

impl Connection {
    pub fn send(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.0.get_mut().write_all(bytes)?)
    }

    pub fn receive(&mut self) -> Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            ensure!(self.0.read_line(&mut head)? > 0, "the server closed the connection");
        }
        let head = head.to_lowercase();
        let number = |name: &str| {
            head.lines().find_map(|line| line.strip_prefix(name)?.trim().parse::<usize>().ok())
        };
        let mut body = vec![0; number("content-length:").unwrap_or(0)];
        self.0.read_exact(&mut body)?;
        Ok(Reply {
            status: head.split(' ').nth(1).context("no status")?.parse()?,
            json_length: number("inference-header-content-length:").unwrap_or(body.len()),
            body,
        })
    }

    pub fn exchange(&mut self, request: &[u8]) -> Result<Reply> {
        self.send(request)?;
        self.receive()
    }
}

impl Reply {
    pub fn json(&self) -> Result<Value> {
        Ok(serde_json::from_slice(&self.body[..self.json_length])?)
    }

    pub fn binary(&self) -> &[u8] {
        &self.body[self.json_length..]
    }
}
