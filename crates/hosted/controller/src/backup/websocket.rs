//! One forwarded port, over an open WebSocket.
//!
//! Each message begins with the number of its channel: 0 for the port's bytes, 1 for errors. The first two bytes that
//! the server sends on a channel are the port's number.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, DuplexStream};
use tokio::sync::Mutex;

const CHUNK: usize = 32 * 1024;
const LONGEST_FRAME: u64 = 16 << 20;
const DATA_CHANNEL: u8 = 0;

const CONTINUATION: u8 = 0;
const BINARY: u8 = 2;
const CLOSE: u8 = 8;
const PING: u8 = 9;
const PONG: u8 = 10;

/// The port's bytes. The task that carries them ends when either side closes.
pub(super) fn carry(socket: impl AsyncRead + AsyncWrite + Send + 'static) -> DuplexStream {
    let (near, far) = tokio::io::duplex(4 * CHUNK);
    tokio::spawn(async move {
        let ((from_server, to_server), (from_client, to_client)) = (tokio::io::split(socket), tokio::io::split(far));
        let to_server = Mutex::new(Box::pin(to_server));
        tokio::select! {
            ended = send(from_client, &to_server) => ended,
            ended = receive(BufReader::new(from_server), to_client, &to_server) => ended,
        }
    });
    near
}

async fn send(mut client: impl AsyncRead + Unpin, server: &Mutex<impl AsyncWrite + Unpin>) -> io::Result<()> {
    loop {
        let mut message = Vec::with_capacity(CHUNK);
        message.push(DATA_CHANNEL);
        if client.read_buf(&mut message).await? == 0 {
            return write_frame(server, CLOSE, &[]).await;
        }
        write_frame(server, BINARY, &message).await?;
    }
}

async fn receive(
    mut server: impl AsyncRead + Unpin,
    mut client: impl AsyncWrite + Unpin,
    replies: &Mutex<impl AsyncWrite + Unpin>,
) -> io::Result<()> {
    let (mut channel, mut preamble) = (None, 2);
    loop {
        let (kind, payload) = read_frame(&mut server).await?;
        let mut bytes = payload.as_slice();
        match kind {
            BINARY => channel = bytes.split_off_first().copied(),
            CONTINUATION => {}
            CLOSE => return Ok(()),
            PING => write_frame(replies, PONG, bytes).await?,
            _ => {}
        }
        if matches!(kind, BINARY | CONTINUATION) && channel == Some(DATA_CHANNEL) {
            let (skipped, bytes) = bytes.split_at(bytes.len().min(preamble));
            preamble -= skipped.len();
            client.write_all(bytes).await?;
        }
    }
}

async fn read_frame(server: &mut (impl AsyncRead + Unpin)) -> io::Result<(u8, Vec<u8>)> {
    let kind = server.read_u8().await? & 0x0f;
    let length = match server.read_u8().await? & 0x7f {
        126 => server.read_u16().await?.into(),
        127 => server.read_u64().await?,
        length => length.into(),
    };
    if length > LONGEST_FRAME {
        return Err(io::Error::other("a WebSocket frame is too long"));
    }
    let mut payload = vec![0; length as usize];
    server.read_exact(&mut payload).await?;
    Ok((kind, payload))
}

/// A client must mask what it sends. The mask guards plain-text proxies, so inside TLS it can be zero.
async fn write_frame(server: &Mutex<impl AsyncWrite + Unpin>, kind: u8, payload: &[u8]) -> io::Result<()> {
    const FINAL: u8 = 0x80;
    const MASKED: u8 = 0x80;
    let mut frame = vec![FINAL | kind];
    match u16::try_from(payload.len()).map_err(io::Error::other)? {
        short @ ..126 => frame.push(MASKED | short as u8),
        long => frame.extend([MASKED | 126].into_iter().chain(long.to_be_bytes())),
    }
    frame.extend([0; 4].iter().chain(payload));
    let mut server = server.lock().await;
    server.write_all(&frame).await?;
    server.flush().await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_ports_bytes_come_through_and_pings_are_answered() {
        let (socket, mut server) = tokio::io::duplex(1024);
        let mut port = carry(socket);
        port.write_all(b"hi").await.unwrap();
        let mut sent = [0; 9];
        server.read_exact(&mut sent).await.unwrap();
        assert_eq!(sent, [0x82, 0x83, 0, 0, 0, 0, 0, b'h', b'i']);

        let frames: [&[u8]; 6] = [
            b"\x82\x03\x00\x4b\x09",
            b"\x82\x03\x01\x4b\x09",
            b"\x02\x02\x00a",
            b"\x89\x01p",
            b"\x80\x01b",
            b"\x88\x00",
        ];
        server.write_all(&frames.concat()).await.unwrap();
        let (mut received, mut replies) = (Vec::new(), Vec::new());
        port.read_to_end(&mut received).await.unwrap();
        server.read_to_end(&mut replies).await.unwrap();
        assert_eq!((received.as_slice(), replies.as_slice()), (&b"ab"[..], &b"\x8a\x81\0\0\0\0p"[..]));
    }
}
