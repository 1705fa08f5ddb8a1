//! Where and how to connect: the URL, then the `PG…` variables, then libpq's defaults.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::backend::link::CONNECT_TIMEOUT;
use crate::backend::server_url::ServerUrl;
use crate::model::{Result, bail};

const VARIABLES: [(&str, &str); 13] = [
    ("host", "PGHOST"),
    ("port", "PGPORT"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("dbname", "PGDATABASE"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
const SOCKET_FOLDERS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub url: ServerUrl,
    /// A folder, for a Unix socket.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub database: String,
    pub ssl_mode: SslMode,
    pub timeout: Duration,
}

impl Settings {
    pub fn new(url: &str) -> Result<Self> {
        let mut url = ServerUrl::parse("postgres", url, &VARIABLES.map(|(name, _)| name))?;
        let variable = |name| std::env::var(name).ok().filter(|value| !value.is_empty());
        for (name, value) in VARIABLES.iter().filter_map(|(name, key)| Some((name, variable(*key)?))) {
            url.settings.entry((*name).into()).or_insert(value);
        }
        let port = url.number("port")?.unwrap_or(5432);
        let socket_folder = || SOCKET_FOLDERS.into_iter().find(|folder| socket_path(folder, port).exists());
        let user = url.get("user").map(str::to_owned).or_else(|| variable("USER")).unwrap_or("postgres".into());
        let default_mode = if url.get("sslrootcert") == Some("system") { "verify-full" } else { "prefer" };
        Ok(Self {
            host: url.get("host").or_else(socket_folder).unwrap_or("localhost").into(),
            port,
            database: url.get("dbname").unwrap_or(&user).into(),
            user,
            ssl_mode: match url.get("sslmode").unwrap_or(default_mode) {
                "disable" => SslMode::Disable,
                "allow" => SslMode::Allow,
                "prefer" => SslMode::Prefer,
                "require" => SslMode::Require,
                "verify-ca" => SslMode::VerifyCa,
                "verify-full" => SslMode::VerifyFull,
                _ => bail!("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"),
            },
            timeout: url
                .number("connect_timeout")?
                .filter(|seconds| *seconds > 0)
                .map_or(CONNECT_TIMEOUT, Duration::from_secs),
            url,
        })
    }

    pub fn socket(&self) -> Option<PathBuf> {
        self.host.starts_with('/').then(|| socket_path(&self.host, self.port))
    }

    /// The file that a setting names, or else the one in the home folder, if that exists.
    pub fn file(&self, setting: &str, in_home: &str) -> Option<PathBuf> {
        let default = || Some(std::env::home_dir()?.join(in_home)).filter(|path| path.exists());
        self.url.get(setting).map(PathBuf::from).or_else(default)
    }

    pub fn password(&self) -> Result<String> {
        if let Some(password) = self.url.get("password") {
            return Ok(password.into());
        }
        let Some(path) = self.file("passfile", ".pgpass") else {
            bail!("the server wants a password for \"{}\"", self.user)
        };
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&path.metadata()?) & 0o077 != 0 {
            bail!("{} is not used, as others can read it; its mode should be 600", path.display());
        }
        let host = if SOCKET_FOLDERS.contains(&self.host.as_str()) { "localhost" } else { &self.host };
        let wanted = [host, &self.port.to_string(), &self.database, &self.user];
        match std::fs::read_to_string(&path)?.lines().find_map(|line| password_in(line, wanted)) {
            Some(password) => Ok(password),
            None => bail!("the server wants a password for \"{}\", and {} has none", self.user, path.display()),
        }
    }
}

fn socket_path(folder: &str, port: u16) -> PathBuf {
    Path::new(folder).join(format!(".s.PGSQL.{port}"))
}

/// Reads a line of `.pgpass`: `host:port:database:user:password`.
fn password_in(line: &str, wanted: [&str; 4]) -> Option<String> {
    let (mut parts, mut chars) = (vec![String::new()], line.chars());
    while let Some(c) = chars.next() {
        match c {
            ':' => parts.push(String::new()),
            _ => parts.last_mut()?.push(if c == '\\' { chars.next()? } else { c }),
        }
    }
    let matches = parts.iter().zip(wanted).all(|(part, wanted)| part == "*" || part == wanted);
    (matches && parts.len() >= 5).then(|| parts.swap_remove(4))
}
