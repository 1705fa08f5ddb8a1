//! The parts of a database server's URL.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;

use crate::model::{Error, Result, failure};

/// Settings by name: `user`, `password`, `host`, `port`, `dbname`, and those of the query string.
#[derive(Clone)]
pub(super) struct ServerUrl {
    scheme: &'static str,
    pub settings: BTreeMap<String, String>,
}

impl ServerUrl {
    /// No message quotes the URL, as a malformed one may have its password anywhere.
    pub fn parse(scheme: &'static str, url: &str, options: &[&str]) -> Result<Self> {
        let malformed = || {
            failure!("the URL is not of the form {scheme}://user:password@host:port/database")
                .with_hint("write the characters / ? @ % in a password as %2F %3F %40 %25")
        };
        let rest = url.split_once("://").ok_or_else(malformed)?.1;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (credentials, server) = authority.rsplit_once('@').unwrap_or(("", authority));
        let (user, password) = credentials.split_once(':').unwrap_or((credentials, ""));
        let (host, port) = server.rsplit_once(':').filter(|_| !server.ends_with(']')).unwrap_or((server, ""));
        let host = host.trim_start_matches('[').trim_end_matches(']');
        let mut parts =
            vec![("user", user), ("password", password), ("host", host), ("port", port), ("dbname", database)];
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (name, value) = pair.split_once('=').filter(|(name, _)| !name.contains('@')).ok_or_else(malformed)?;
            if !options.contains(&name) && !parts.iter().any(|(known, _)| *known == name) {
                return Err(Error::new("the URL has an option that is not known")
                    .with_hint(format!("the options are {}", options.join(", "))));
            }
            parts.push((name, value));
        }
        let mut settings = BTreeMap::new();
        for (name, value) in parts.into_iter().filter(|(_, value)| !value.is_empty()) {
            settings.insert(
                name.to_owned(),
                percent_decode_str(value).decode_utf8().map_err(|_| malformed())?.into_owned(),
            );
        }
        let url = Self { scheme, settings };
        let port_is_fine = url.get("port").is_none_or(|port| port.parse::<u16>().is_ok());
        if port_is_fine && !database.contains('@') { Ok(url) } else { Err(malformed()) }
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.settings.get(name).map(String::as_str)
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.get(name).map(|text| text.parse().map_err(|_| failure!("{name} must be a whole number"))).transpose()
    }

    pub fn without_secrets(&self) -> String {
        let part = |before: &str, name, after: &str| {
            self.get(name).map_or(String::new(), |value| format!("{before}{value}{after}"))
        };
        let parts = [part("", "user", "@"), part("", "host", ""), part(":", "port", ""), part("/", "dbname", "")];
        format!("{}://{}", self.scheme, parts.concat())
    }

    /// Differs between URLs that differ in any setting, and reveals none.
    pub fn identity(&self) -> String {
        let all = format!("{:?}", self.settings);
        format!("{} {:x}", self.without_secrets(), xxhash_rust::xxh3::xxh3_64(all.as_bytes()))
    }
}
