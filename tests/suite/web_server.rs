//! HTTP servers on loopback: one that answers as a test tells it to, and `json-server`.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::sync::{Arc, Mutex};

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tempfile::TempDir;

use crate::servers::{Running, free_port, listening};

#[derive(Clone, Debug)]
pub struct Request {
    /// The method and the target, as in `GET /items?page=2`.
    pub line: String,
    pub headers: Vec<String>,
    pub body: String,
}

impl Request {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find_map(|line| line.split_once(": ").filter(|(own, _)| own.eq_ignore_ascii_case(name)))
            .map(|(_, value)| value)
    }

    pub fn number(&self, parameter: &str) -> Option<usize> {
        self.line.split(['?', '&']).find_map(|pair| pair.strip_prefix(parameter)?.strip_prefix('=')?.parse().ok())
    }
}

/// `head` is the status, and any headers on further lines.
pub fn reply(head: &str, body: impl std::fmt::Display) -> String {
    let (body, (status, headers)) = (body.to_string(), head.split_once('\n').unwrap_or((head, "X: y")));
    format!(
        "HTTP/1.1 {status} Status\r\n{headers}\r\nConnection: close\r\nContent-Length: {}\r\n\r\n{body}",
        body.len()
    )
}

pub struct Scripted {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

impl Scripted {
    /// `answer` gives the bytes to send before the connection is closed. It is told how often it had that line before.
    pub fn start(answer: impl Fn(&Request, usize) -> String + Send + Sync + 'static) -> Self {
        Self::serve(None, answer)
    }

    /// With the folder of a certificate, it speaks TLS.
    pub fn serve(
        certificates: Option<&Path>,
        answer: impl Fn(&Request, usize) -> String + Send + Sync + 'static,
    ) -> Self {
        #[expect(deprecated, reason = "only one provider is built in")]
        let tls = certificates.map(|folder| {
            let (chain, key) = (
                CertificateDer::from_pem_file(folder.join("cert.pem")),
                PrivateKeyDer::from_pem_file(folder.join("key.pem")),
            );
            Arc::new(
                rustls::ServerConfig::builder()
                    .with_no_client_auth()
                    .with_single_cert(vec![chain.unwrap()], key.unwrap())
                    .unwrap(),
            )
        });
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!(
            "{}:{}",
            if tls.is_some() { "https://localhost" } else { "http://127.0.0.1" },
            listener.local_addr().unwrap().port()
        );
        let (server, answer) = (Self { url, requests: Arc::default() }, Arc::new(answer));
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (answer, requests, tls) = (answer.clone(), requests.clone(), tls.clone());
                let respond = move |request: Request| {
                    let mut all = requests.lock().unwrap();
                    let before = all.iter().filter(|earlier| earlier.line == request.line).count();
                    all.push(request.clone());
                    drop(all);
                    answer(&request, before)
                };
                std::thread::spawn(move || match tls {
                    Some(tls) => {
                        exchange(rustls::StreamOwned::new(rustls::ServerConnection::new(tls).unwrap(), stream), respond)
                    }
                    None => exchange(stream, respond),
                });
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// The requests other than GET, with their bodies.
    pub fn writes(&self) -> Vec<String> {
        let writes = self.requests().into_iter().filter(|request| !request.line.starts_with("GET"));
        writes.map(|request| format!("{} {}", request.line, request.body).trim().into()).collect()
    }
}

fn exchange(stream: impl Read + Write, respond: impl FnOnce(Request) -> String) -> std::io::Result<()> {
    let mut stream = BufReader::new(stream);
    let mut headers: Vec<_> =
        stream.by_ref().lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    if headers.is_empty() {
        return Ok(());
    }
    let mut request = Request { line: headers.remove(0).replace(" HTTP/1.1", ""), headers, body: String::new() };
    let length = request.header("content-length").map_or(0, |length| length.parse().unwrap());
    stream.by_ref().take(length).read_to_string(&mut request.body)?;
    stream.get_mut().write_all(respond(request).as_bytes())
}

pub struct JsonServer {
    pub url: String,
    _process: Running,
    _folder: TempDir,
}

impl JsonServer {
    pub fn start(content: &str) -> Self {
        let (folder, port) = (TempDir::new().unwrap(), free_port());
        std::fs::write(folder.path().join("db.json"), content).unwrap();
        let mut command =
            Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/target/json-server/node_modules/.bin/json-server"));
        command.args(["--host", "127.0.0.1", "--port", &port.to_string(), "db.json"]).current_dir(folder.path());
        Self { url: format!("http://127.0.0.1:{port}"), _process: listening(&mut command, port), _folder: folder }
    }
}
