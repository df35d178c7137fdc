//! A response, line by line as it arrives.

use std::time::Duration;

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::Error;

pub struct Lines {
    body: BoxStream<'static, Result<Bytes, Error>>,
    partial: Vec<u8>,
    has_ended: bool,
    max_line: usize,
    max_silence: Duration,
}

impl Lines {
    /// A line is broken once more than `max_line` bytes of it wait for its end.
    pub fn new(body: BoxStream<'static, Result<Bytes, Error>>, max_line: usize, max_silence: Duration) -> Self {
        Self { body, partial: Vec::new(), has_ended: false, max_line, max_silence }
    }

    /// The next whole lines, each with its newline. A line that a failure cuts short is never given.
    pub async fn next(&mut self) -> Result<Option<Vec<u8>>, Error> {
        while !self.has_ended && self.partial.len() <= self.max_line {
            let arrived = tokio::time::timeout(self.max_silence, self.body.next()).await;
            let Some(data) = arrived.map_err(|_| Error::TimedOut(self.max_silence))?.transpose()? else {
                self.has_ended = true;
                break;
            };
            let Some(last) = data.iter().rposition(|byte| *byte == b'\n') else {
                self.partial.extend_from_slice(&data);
                continue;
            };
            let mut lines = std::mem::replace(&mut self.partial, data[last + 1..].to_vec());
            lines.extend_from_slice(&data[..=last]);
            return Ok(Some(lines));
        }
        if self.partial.is_empty() {
            return Ok(None);
        }
        self.partial.push(b'\n');
        Ok(Some(std::mem::take(&mut self.partial)))
    }
}

/// Each line with its newline.
pub fn split(lines: &[u8]) -> impl Iterator<Item = &[u8]> {
    lines.split_inclusive(|byte| *byte == b'\n')
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The piece `!` is a broken connection.
    async fn read(pieces: &'static [&'static str]) -> Vec<String> {
        let piece = |piece: &&'static str| match *piece {
            "!" => Err(Error::Unreachable("reset".into())),
            piece => Ok(Bytes::from(piece)),
        };
        let body = futures::stream::iter(Vec::from_iter(pieces.iter().map(piece))).boxed();
        let (mut lines, mut all) = (Lines::new(body, 8, Duration::from_secs(60)), Vec::new());
        while let Ok(Some(text)) = lines.next().await {
            all.push(String::from_utf8(text).unwrap());
        }
        all
    }

    #[tokio::test]
    async fn only_whole_lines_are_given_and_none_grows_without_bound() {
        assert_eq!(read(&["a", "b\nc\nd", "", "e\n", "f"]).await, ["ab\nc\n", "de\n", "f\n"]);
        assert_eq!(read(&["12345", "67890", "x\n"]).await, ["1234567890\n", "x\n"]);
        assert_eq!(read(&["a\nb", "!"]).await, ["a\n"]);
    }
}
