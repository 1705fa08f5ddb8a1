//! Opens a socket, secures it and logs in.

use std::io::{self, Read, Write};
use std::net::ToSocketAddrs;

use bytes::BytesMut;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{ChannelBinding, SCRAM_SHA_256, ScramSha256};
use postgres_protocol::message::frontend;
use socket2::{Domain, SockAddr, Socket, TcpKeepalive, Type};

use super::settings::{Settings, SslMode};
use super::tls;
use super::wire::{Reader, Wire, server_error};
use crate::backend::link::KEEPALIVE;
use crate::model::{Result, bail, failure};

fn open_socket(settings: &Settings) -> io::Result<Socket> {
    let addresses = match settings.socket() {
        Some(path) => vec![SockAddr::unix(path)?],
        None => (settings.host.as_str(), settings.port).to_socket_addrs()?.map(SockAddr::from).collect(),
    };
    let mut last_error = io::Error::other("the host has no address");
    for address in addresses {
        let socket = Socket::new(address.domain(), Type::STREAM, None)?;
        if let Err(error) = socket.connect_timeout(&address, settings.timeout) {
            last_error = error;
            continue;
        }
        if address.domain() != Domain::UNIX {
            socket.set_tcp_nodelay(true)?;
            socket.set_tcp_keepalive(
                &TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE).with_retries(3),
            )?;
        }
        socket.set_read_timeout(Some(settings.timeout))?;
        return Ok(socket);
    }
    Err(last_error)
}

fn secure(mut socket: Socket, settings: &Settings) -> Result<Wire> {
    let (mut request, mut answer) = (BytesMut::new(), [0]);
    frontend::ssl_request(&mut request);
    socket.write_all(&request).and_then(|()| socket.read_exact(&mut answer)).map_err(super::wire::lost)?;
    match answer {
        [b'S'] => {
            let mut client = tls::client(settings)?;
            client.complete_io(&mut socket).map_err(|error| failure!("TLS: {error}"))?;
            Ok(Wire::new(Box::new(rustls::StreamOwned::new(client, socket)), false))
        }
        [b'N'] if settings.ssl_mode < SslMode::Require => Ok(Wire::new(Box::new(socket), true)),
        [b'N'] => bail!("the server does not offer TLS, which sslmode demands"),
        _ => bail!("the server does not speak PostgreSQL's protocol"),
    }
}

/// Returns the link and what identifies it in a request to cancel.
pub(super) fn connect(settings: &Settings) -> Result<(Wire, (i32, i32))> {
    let tls_first = settings.socket().is_none() && settings.ssl_mode >= SslMode::Prefer;
    let attempt = |with_tls| {
        let socket = open_socket(settings)?;
        let control = socket.try_clone()?;
        let mut wire = if with_tls { secure(socket, settings)? } else { Wire::new(Box::new(socket), true) };
        let key = log_in(&mut wire, settings)?;
        control.set_read_timeout(None)?;
        Ok((wire, key))
    };
    attempt(tls_first).or_else(|error: crate::model::Error| {
        let other_way_may_work = error.message().starts_with("TLS") || error.message().contains("pg_hba.conf");
        let may_choose = settings.socket().is_none() && matches!(settings.ssl_mode, SslMode::Allow | SslMode::Prefer);
        if may_choose && other_way_may_work { attempt(!tls_first).map_err(|_| error) } else { Err(error) }
    })
}

fn log_in(wire: &mut Wire, settings: &Settings) -> Result<(i32, i32)> {
    let parameters = [
        ("user", settings.user.as_str()),
        ("database", &settings.database),
        ("client_encoding", "UTF8"),
        ("application_name", settings.url.get("application_name").unwrap_or("syncql")),
    ];
    let options = settings.url.get("options").map(|options| ("options", options));
    frontend::startup_message(parameters.into_iter().chain(options), &mut wire.out)?;
    let (mut scram, mut key) = (None, (0, 0));
    loop {
        wire.flush()?;
        let (tag, body) = wire.next()?;
        let body = body.to_vec();
        let mut reader = Reader(&body);
        match tag {
            b'R' => authenticate(reader.i32()?, reader.0, &mut scram, &mut wire.out, settings)?,
            b'K' => key = (reader.i32()?, reader.i32()?),
            b'E' => return Err(server_error(&body)),
            b'Z' => return Ok(key),
            _ => {}
        }
    }
}

fn authenticate(
    code: i32,
    data: &[u8],
    scram: &mut Option<ScramSha256>,
    out: &mut BytesMut,
    settings: &Settings,
) -> Result<()> {
    match (code, scram.as_mut()) {
        (0, None) => {}
        (3, None) => frontend::password_message(settings.password()?.as_bytes(), out)?,
        (5, None) => {
            let hash = md5_hash(settings.user.as_bytes(), settings.password()?.as_bytes(), Reader(data).array()?);
            frontend::password_message(hash.as_bytes(), out)?;
        }
        (10, None) => {
            let exchange =
                scram.insert(ScramSha256::new(settings.password()?.as_bytes(), ChannelBinding::unsupported()));
            frontend::sasl_initial_response(SCRAM_SHA_256, exchange.message(), out)?;
        }
        (11, Some(exchange)) => {
            exchange.update(data)?;
            frontend::sasl_response(exchange.message(), out)?;
        }
        (12, Some(exchange)) => {
            exchange.finish(data)?;
            *scram = None;
        }
        _ => bail!("the server asks for a kind of login that syncql does not have"),
    }
    Ok(())
}

/// Asks the server to break off what a link is doing, and waits until it has taken the request.
pub(super) fn cancel(settings: &Settings, (process, secret): (i32, i32)) {
    let mut request = BytesMut::new();
    frontend::cancel_request(process, secret, &mut request);
    // If the request is lost, the statement runs to its end and is then rolled back.
    let _ =
        open_socket(settings).and_then(|mut socket| socket.write_all(&request).and_then(|()| socket.read(&mut [0])));
}
