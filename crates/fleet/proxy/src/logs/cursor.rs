//! Where a followed log stands, so that a new connection repeats no line and skips none.
//!
//! A kubelet starts only at a whole second, and lines can share a time. So the lines of the latest time are counted.

use jiff::Timestamp;

use navarch_runtime::lines;

#[derive(Default)]
pub struct Cursor {
    /// The latest time seen, and how many lines had it.
    latest: Option<(Timestamp, usize)>,
    /// While old lines are coming again: how many of the latest time are still to come.
    repeats: Option<usize>,
}

impl Cursor {
    /// Expects the old lines again, and says from when to ask.
    pub fn rewind(&mut self) -> Option<Timestamp> {
        self.repeats = self.latest.map(|(_, count)| count);
        self.latest.map(|(time, _)| time)
    }

    /// The new ones of these lines, each of which starts with its time.
    pub fn advance(&mut self, lines: &[u8], keep_times: bool) -> Vec<u8> {
        let mut new = Vec::with_capacity(lines.len());
        for line in lines::split(lines) {
            match split_time(line) {
                Some((time, rest)) if self.is_new(time) => new.extend_from_slice(if keep_times { line } else { rest }),
                // The rest of a line that was too long, or the kubelet's own words.
                None if self.repeats.is_none_or(|left| left == 0) => new.extend_from_slice(line),
                _ => {}
            }
        }
        new
    }

    fn is_new(&mut self, time: Timestamp) -> bool {
        match (&mut self.latest, &mut self.repeats) {
            (Some((latest, _)), Some(_)) if time < *latest => return false,
            (Some((latest, _)), Some(left @ 1..)) if time == *latest => {
                *left -= 1;
                return false;
            }
            // Standard output and standard error are stamped apart, and so may be a little out of order.
            (Some((latest, _)), _) if time < *latest => {}
            (Some((latest, count)), _) if time == *latest => *count += 1,
            (latest, _) => *latest = Some((time, 1)),
        }
        self.repeats = None;
        true
    }
}

fn split_time(line: &[u8]) -> Option<(Timestamp, &[u8])> {
    let end = line.iter().take(40).position(|byte| *byte == b' ')?;
    Some((str::from_utf8(&line[..end]).ok()?.parse().ok()?, &line[end + 1..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn log(tenths: &[u8]) -> Vec<u8> {
        let line = |(number, tenth)| format!("2026-01-01T00:00:00.{tenth}Z line {number}\n");
        String::from_iter(tenths.iter().enumerate().map(line)).into_bytes()
    }

    #[test]
    fn wherever_a_connection_breaks_each_line_is_given_once() {
        let times = [1, 2, 2, 2, 3, 5, 5, 9];
        for first in 0..=times.len() {
            for second in 0..=times.len() {
                let (mut cursor, mut given) = (Cursor::default(), Vec::new());
                for end in [first, second, times.len()] {
                    cursor.rewind();
                    given.extend(cursor.advance(&log(&times[..end]), true));
                }
                assert_eq!(given, log(&times), "{first} {second}");
            }
        }
    }

    #[test]
    fn lines_out_of_order_or_without_a_time_pass() {
        let given = Cursor::default().advance(&[log(&[5, 4]), b"no time\n".to_vec()].concat(), false);
        assert_eq!(given, b"line 0\nline 1\nno time\n");
    }
}
