//! The `Authorization` header: a given token, a user and a password, or a token for OAuth 2 client credentials.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use url::{Url, form_urlencoded};

use super::options::Credentials;
use crate::model::{Result, bail, failure};

/// A token is renewed this long before it expires.
const MARGIN: Duration = Duration::from_secs(30);

pub(super) enum Auth {
    Fixed(Option<String>),
    Client { token_url: Url, basic: String, form: String, token: Mutex<Option<(String, Option<Instant>)>> },
}

fn basic(user: &str, password: &str) -> String {
    format!("Basic {}", BASE64_STANDARD.encode(format!("{user}:{password}")))
}

impl Auth {
    pub fn new(given: &Credentials) -> Result<Self> {
        let is_client = given.token_url.is_some()
            || given.client_id.is_some()
            || given.client_secret.is_some()
            || given.scope.is_some();
        let is_basic = given.user.is_some() || given.password.is_some();
        match (&given.bearer, is_basic, is_client) {
            (bearer, false, false) => Ok(Self::Fixed(bearer.as_ref().map(|token| format!("Bearer {token}")))),
            (None, true, false) => Ok(Self::Fixed(Some(basic(
                given.user.as_deref().unwrap_or(""),
                given.password.as_deref().unwrap_or(""),
            )))),
            (None, false, true) => {
                let (Some(url), Some(id), Some(secret)) = (&given.token_url, &given.client_id, &given.client_secret)
                else {
                    bail!("OAuth needs token_url, client_id and client_secret");
                };
                let token_url = Url::parse(url).ok().filter(|url| url.scheme().starts_with("http"));
                let [id, secret] =
                    [id, secret].map(|part| form_urlencoded::byte_serialize(part.as_bytes()).collect::<String>());
                let scope = given.scope.as_deref().map(|scope| ("scope", scope));
                Ok(Self::Client {
                    token_url: token_url.ok_or_else(|| failure!("token_url is no http or https URL"))?,
                    basic: basic(&id, &secret),
                    form: form_urlencoded::Serializer::new(String::new())
                        .append_pair("grant_type", "client_credentials")
                        .extend_pairs(scope)
                        .finish(),
                    token: Mutex::default(),
                })
            }
            _ => bail!("a service takes one of: bearer; user and password; token_url, client_id and client_secret"),
        }
    }

    /// `refused` is a header that the service did not accept. `post` sends a form with a header, and returns the answer.
    pub fn header(
        &self,
        refused: Option<&str>,
        post: impl FnOnce(&Url, &str, &str) -> Result<String>,
    ) -> Result<Option<String>> {
        let (token_url, basic, form, mut token) = match self {
            Self::Fixed(header) => return Ok(header.clone()),
            Self::Client { token_url, basic, form, token } => (token_url, basic, form, token.lock()),
        };
        let is_good = |(header, end): &(String, Option<Instant>)| {
            refused != Some(header) && end.is_none_or(|end| Instant::now() < end)
        };
        if !token.as_ref().is_some_and(is_good) {
            let answer: serde_json::Value = serde_json::from_str(&post(token_url, basic, form)?).unwrap_or_default();
            let given =
                answer["access_token"].as_str().ok_or_else(|| failure!("the token service gave no access_token"))?;
            let life = answer["expires_in"].as_u64().map(Duration::from_secs);
            let end = life.and_then(|life| Instant::now().checked_add(life - MARGIN.min(life / 2)));
            *token = Some((format!("Bearer {given}"), end));
        }
        Ok(token.as_ref().map(|(header, _)| header.clone()))
    }
}
