//! Standard input on its way to a command in a container.

use std::io::{ErrorKind, Read, stdin, stdout};

use anyhow::Context;
use navarch_proxy::exec::Input;
use rustix::termios::{self, OptionalActions, Termios};
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::mpsc;

const CHUNK: usize = 32 << 10;

/// While this lives, each key goes to the command as it is, also Ctrl-C.
pub struct Raw(Termios);

impl Raw {
    pub fn enter() -> anyhow::Result<Self> {
        let before = termios::tcgetattr(stdin()).context("cannot read the terminal's mode")?;
        let mut raw = before.clone();
        raw.make_raw();
        termios::tcsetattr(stdin(), OptionalActions::Now, &raw).context("cannot set the terminal's mode")?;
        Ok(Self(before))
    }
}

impl Drop for Raw {
    fn drop(&mut self) {
        // A terminal that has hung up needs no mode.
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &self.0);
    }
}

/// A read of standard input cannot be cancelled, so the thread ends with the process.
pub fn forward_stdin(input: mpsc::Sender<Input>) {
    std::thread::spawn(move || {
        let mut buffer = vec![0; CHUNK];
        loop {
            match stdin().read(&mut buffer) {
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Ok(length @ 1..) if input.blocking_send(Input::Data(buffer[..length].to_vec())).is_ok() => {}
                _ => return drop(input.blocking_send(Input::End)),
            }
        }
    });
}

/// Sends the window's size now and at each change. Returns at a signal to end, so that [`Raw`] is dropped first.
pub async fn forward_size(input: mpsc::Sender<Input>) -> anyhow::Result<()> {
    let mut resized = signal(SignalKind::window_change())?;
    let (mut terminated, mut interrupted) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let sizes = async {
        loop {
            if let Ok(size) = termios::tcgetwinsize(stdout()).or_else(|_| termios::tcgetwinsize(stdin())) {
                let _ = input.send(Input::Resize { columns: size.ws_col, rows: size.ws_row }).await;
            }
            resized.recv().await;
        }
    };
    tokio::select! {
        () = sizes => {}
        _ = terminated.recv() => {}
        _ = interrupted.recv() => {}
    }
    Ok(())
}
