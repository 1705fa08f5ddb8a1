//! Passes connections on to a server on loopback, and cuts one at a chosen point.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Cut {
    #[default]
    Never,
    /// Counted over all connections, in one direction.
    AfterBytes { to_server: bool, bytes: usize },
    /// The server gets a `commit` or not, and the client no answer.
    AtCommit { arrives: bool },
}

#[derive(Default)]
pub struct Traffic {
    pub cut: Cut,
    /// From the server, and to it.
    pub bytes: [usize; 2],
}

pub struct Proxy {
    pub port: u16,
    pub traffic: Arc<Mutex<Traffic>>,
}

impl Traffic {
    /// How much of a piece gets through, if the connection is cut there.
    fn cuts(&mut self, piece: &[u8], is_to_server: bool) -> Option<usize> {
        let before = self.bytes[usize::from(is_to_server)];
        self.bytes[usize::from(is_to_server)] += piece.len();
        let is_commit = || is_to_server && piece.windows(7).any(|word| word.ends_with(b"commit") && word[0] != b' ');
        let passed = match self.cut {
            Cut::AfterBytes { to_server, bytes } if to_server == is_to_server && bytes < before + piece.len() => {
                bytes.saturating_sub(before)
            }
            Cut::AtCommit { arrives } if piece.len() < 200 && is_commit() => piece.len() * usize::from(arrives),
            _ => return None,
        };
        self.cut = Cut::Never;
        Some(passed)
    }
}

fn pass(mut from: &TcpStream, mut to: &TcpStream, is_to_server: bool, traffic: &Mutex<Traffic>) {
    let mut buffer = [0; 16 << 10];
    while let Ok(count @ 1..) = from.read(&mut buffer) {
        let cut = traffic.lock().unwrap().cuts(&buffer[..count], is_to_server);
        cut.inspect(|_| _ = from.shutdown(Shutdown::Write));
        if to.write_all(&buffer[..cut.unwrap_or(count)]).is_err() || cut.is_some() {
            break;
        }
    }
    let _ = to.shutdown(Shutdown::Write);
}

impl Proxy {
    pub fn to(server_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let proxy = Self { port: listener.local_addr().unwrap().port(), traffic: Arc::default() };
        let traffic = proxy.traffic.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let ends = Arc::new([client, TcpStream::connect(("127.0.0.1", server_port)).unwrap()]);
                for from in 0..2 {
                    let (ends, traffic) = (ends.clone(), traffic.clone());
                    ends[from].set_nodelay(true).unwrap();
                    std::thread::spawn(move || pass(&ends[from], &ends[1 - from], from == 0, &traffic));
                }
            }
        });
        proxy
    }
}
