//! Colour. It only repeats what the words say, and is off unless the stream is a terminal and `NO_COLOR` is unset.

use std::sync::OnceLock;

use anstream::{AutoStream, ColorChoice};
use clap::builder::styling::{AnsiColor, Style};

pub const HEADING: Style = Style::new().bold();
pub const GOOD: Style = AnsiColor::Green.on_default();
pub const WAITING: Style = AnsiColor::Yellow.on_default();
pub const BAD: Style = AnsiColor::Red.on_default();

static IS_COLOURED: OnceLock<[bool; 2]> = OnceLock::new();

#[derive(Clone, Copy)]
pub enum Stream {
    Stdout,
    Stderr,
}

/// Decides as clap does for the help. Until then, all text is plain.
pub fn init() {
    let choices = [AutoStream::choice(&std::io::stdout()), AutoStream::choice(&std::io::stderr())];
    IS_COLOURED.get_or_init(|| choices.map(|choice| choice != ColorChoice::Never));
}

impl Stream {
    pub fn is_coloured(self) -> bool {
        IS_COLOURED.get().is_some_and(|streams| streams[self as usize])
    }

    /// `text` must be [printable](crate::output::printable) already.
    pub fn paint(self, style: Style, text: &str) -> String {
        if self.is_coloured() && !text.is_empty() { format!("{style}{text}{style:#}") } else { text.to_owned() }
    }
}

/// Text that may have been painted for standard output, without its colours.
pub fn unpainted(text: &str) -> String {
    if Stream::Stdout.is_coloured() { anstream::adapter::strip_str(text).to_string() } else { text.to_owned() }
}

/// The style of a table's cell. Only columns that tell how something stands have any, so a name never does.
pub fn of_cell(heading: &str, cell: &str) -> Style {
    if !matches!(heading, "STATE" | "STATUS" | "READY" | "RESULT" | "DELIVERY" | "CHANGE" | "PHASE") {
        return Style::new();
    }
    match cell.to_lowercase().as_str() {
        "ok" | "pass" | "yes" | "true" | "ready" | "healthy" | "applied" | "running" | "active" | "bound" | "done"
        | "complete" | "completed" | "create" => GOOD,
        "warning" | "pending" | "held" | "unhealthy" | "stuck" | "updating" | "progressing" | "awaitingapproval"
        | "paused" | "provisioning" | "upgrading" | "migrating" | "terminating" | "update" | "hold" | "release" => {
            WAITING
        }
        "failed" | "error" | "no" | "false" | "notready" | "clusternotready" | "crashloopbackoff"
        | "imagepullbackoff" | "rollingback" | "rolledback" | "delete" | "lose" => BAD,
        _ => Style::new(),
    }
}
