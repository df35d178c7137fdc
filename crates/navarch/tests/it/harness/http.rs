//! Plain HTTP on loopback, for health endpoints and metrics.

use std::io::{Read, Write};
use std::net::TcpStream;

/// The whole response, with its status line.
pub fn http_get(port: u16, path: &str) -> anyhow::Result<String> {
    let mut stream = TcpStream::connect(("127.0.0.1", port))?;
    write!(stream, "GET {path} HTTP/1.0\r\n\r\n")?;
    let mut response = String::new();
    stream.read_to_string(&mut response)?;
    Ok(response)
}
