//! A path between two loopback ports that a test can cut.

use std::io;
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

pub struct Relay {
    pub port: u16,
    /// `None` while the path is cut.
    open: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        Self::among(vec![target])
    }

    /// Each connection goes to any one of `targets` that listens.
    pub fn among(mut targets: Vec<u16>) -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), open: Arc::new(Mutex::new(Some(Vec::new()))) };
        let open = relay.open.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                fastrand::shuffle(&mut targets);
                let connect = |port: &u16| TcpStream::connect((Ipv4Addr::LOCALHOST, *port)).ok();
                if let Some(open) = open.lock().unwrap().as_mut()
                    && let Some(server) = targets.iter().find_map(connect)
                {
                    carry(&client, &server);
                    carry(&server, &client);
                    open.push(client);
                }
            }
        });
        relay
    }

    pub fn cut(&self) {
        for connection in self.open.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        self.open.lock().unwrap().get_or_insert_default();
    }
}

fn carry(from: &TcpStream, to: &TcpStream) {
    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
    thread::spawn(move || {
        let _ = (io::copy(&mut from, &mut to), to.shutdown(Shutdown::Both));
    });
}
