//! Connects to a server and puts the session in a known state.

use std::path::PathBuf;
use std::sync::mpsc;
use std::time::Duration;

use mysql::consts::CapabilityFlags;
use mysql::prelude::Queryable;
use mysql::{ClientIdentity, Conn, DriverError, Opts, OptsBuilder, SslOpts};

use super::dialect::Mysql;
use super::interrupt::{Waits, interrupt};
use super::link::MysqlLink;
use crate::backend::link::{CONNECT_TIMEOUT, CONTENDED, KEEPALIVE, LOCK_TIMEOUT};
use crate::backend::server_url::ServerUrl;
use crate::backend::{Dialect, Driver, Environment, Link};
use crate::model::{Cancel, Error, ErrorKind, Result, bail, failure};

const OPTIONS: [&str; 6] = ["socket", "ssl-mode", "ssl-ca", "ssl-cert", "ssl-key", "connect_timeout"];

pub struct MysqlDriver {
    url: ServerUrl,
    options: Opts,
    /// Whether a server without TLS is good enough.
    may_be_plain: bool,
    timeout: Duration,
    cancel: Cancel,
}

impl From<mysql::Error> for Error {
    fn from(error: mysql::Error) -> Self {
        match error {
            mysql::Error::MySqlError(error) => {
                // Bad data, a broken constraint, a trigger's `signal`; then strict mode's own complaints.
                let is_of_a_row = ["22", "23", "45"].iter().any(|class| error.state.starts_with(class))
                    || matches!(error.code, 1265 | 1364 | 1366 | 1369 | 3819);
                let is_contended = matches!(error.code, 1020 | 1205 | 1213);
                let error =
                    Self::new(error.message).of_kind(if is_of_a_row { ErrorKind::Row } else { ErrorKind::Failed });
                if is_contended { error.with_hint(CONTENDED) } else { error }
            }
            mysql::Error::IoError(error) => failure!("the connection to the server failed: {error}"),
            mysql::Error::CodecError(error) => failure!("the connection to the server was lost: {error}"),
            mysql::Error::DriverError(error) => Self::new(error.to_string()),
            mysql::Error::TlsError(error) => failure!("TLS: {error}"),
            other => Self::new(other.to_string()),
        }
    }
}

impl MysqlDriver {
    pub fn new(url: &str, environment: &Environment) -> Result<Self> {
        let url = ServerUrl::parse("mysql", url, &OPTIONS)?;
        let path = |name| url.get(name).map(PathBuf::from);
        let identity =
            path("ssl-cert").zip(path("ssl-key")).map(|(certificate, key)| ClientIdentity::new(certificate, key));
        let verified = SslOpts::default().with_root_cert_path(path("ssl-ca")).with_client_identity(identity);
        let default_mode = if url.get("ssl-ca").is_some() { "verify_ca" } else { "preferred" };
        let mode = url.get("ssl-mode").unwrap_or(default_mode).to_lowercase();
        let tls = match mode.as_str() {
            "disabled" => None,
            "preferred" | "required" => {
                Some(verified.with_danger_accept_invalid_certs(true).with_danger_skip_domain_validation(true))
            }
            "verify_ca" => Some(verified.with_danger_skip_domain_validation(true)),
            "verify_identity" => Some(verified),
            _ => bail!("ssl-mode must be disabled, preferred, required, verify_ca or verify_identity"),
        };
        let timeout =
            url.number("connect_timeout")?.filter(|seconds| *seconds > 0).map_or(CONNECT_TIMEOUT, Duration::from_secs);
        let options = OptsBuilder::new()
            .ip_or_hostname(url.get("host"))
            .tcp_port(url.number("port")?.unwrap_or(3306))
            .socket(url.get("socket"))
            .prefer_socket(false)
            .user(url.get("user"))
            .pass(url.get("password").map(str::to_owned).or_else(|| std::env::var("MYSQL_PWD").ok()))
            .db_name(url.get("dbname"))
            .ssl_opts(tls.filter(|_| url.get("socket").is_none()))
            .tcp_connect_timeout(Some(timeout))
            .tcp_keepalive_time_ms(Some(KEEPALIVE.as_millis() as u32))
            .additional_capabilities(CapabilityFlags::CLIENT_FOUND_ROWS);
        #[cfg(any(target_os = "linux", target_os = "macos"))]
        let options = options
            .tcp_keepalive_probe_interval_secs(Some(KEEPALIVE.as_secs() as u32))
            .tcp_keepalive_probe_count(Some(3));
        Ok(Self {
            url,
            options: options.into(),
            may_be_plain: mode == "preferred",
            timeout,
            cancel: environment.cancel.clone(),
        })
    }

    /// Returns the options that worked, too. The library has no timeout for the login alone, hence the thread.
    fn connect(&self) -> Result<(Conn, Opts)> {
        let (options, may_be_plain) = (self.options.clone(), self.may_be_plain);
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            let attempt = |options: Opts| Conn::new(options.clone()).map(|connection| (connection, options));
            sender
                .send(match attempt(options.clone()) {
                    Err(mysql::Error::DriverError(DriverError::TlsNotSupported)) if may_be_plain => {
                        attempt(OptsBuilder::from_opts(options).ssl_opts(None).into())
                    }
                    outcome => outcome,
                })
                .ok()
        });
        Ok(receiver.recv_timeout(self.timeout).map_err(|_| failure!("the server did not answer in time"))??)
    }
}

impl Driver for MysqlDriver {
    fn dialect(&self) -> &'static dyn Dialect {
        &Mysql
    }

    fn location(&self) -> String {
        self.url.without_secrets()
    }

    fn identity(&self) -> String {
        self.url.identity()
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        let (mut connection, options) =
            self.connect().map_err(|error| error.context(format!("cannot connect to {}", self.location())))?;
        // Strict, so that nothing is cut to fit; and 0 is a key like any other.
        connection.query_drop(format!(
            "set names utf8mb4, time_zone = '+00:00', autocommit = 1, foreign_key_checks = 1, unique_checks = 1,
                sql_mode = 'STRICT_ALL_TABLES,ERROR_FOR_DIVISION_BY_ZERO,NO_AUTO_VALUE_ON_ZERO,NO_ENGINE_SUBSTITUTION',
                sql_select_limit = 18446744073709551615, sql_safe_updates = 0, net_write_timeout = 3600,
                innodb_lock_wait_timeout = {0}, lock_wait_timeout = {0};
            set session transaction isolation level repeatable read",
            LOCK_TIMEOUT.as_secs()
        ))?;
        let (id, waits) = (connection.connection_id(), Waits::default());
        let watched = waits.clone();
        // If this fails, the statement runs to its end and is then rolled back.
        let interrupter = self.cancel.watch(move || _ = interrupt(&options, id, &watched));
        Ok(Box::new(MysqlLink::new(connection, &self.cancel, interrupter, waits)?))
    }
}
