//! The options of a service, and of one of its collections.

use std::time::Duration;

use ureq::http::{HeaderMap, HeaderName, HeaderValue};

use crate::model::{Result, bail, failure};

const OF_A_SERVICE: [&str; 8] =
    ["bearer", "user", "password", "token_url", "client_id", "client_secret", "scope", "rate"];
const OF_A_COLLECTION: [&str; 15] = [
    "path",
    "params",
    "headers",
    "rows",
    "id",
    "item",
    "update",
    "next",
    "cursor",
    "page",
    "first_page",
    "offset",
    "timeout",
    "retries",
    "max_megabytes",
];

/// The value of an option.
pub enum Given {
    /// None for NULL.
    Text(Option<String>),
    /// `{name: value, …}`.
    Members(Vec<(String, Option<String>)>),
}

#[derive(Clone, Default)]
pub(super) struct Credentials {
    pub bearer: Option<String>,
    pub user: Option<String>,
    pub password: Option<String>,
    pub token_url: Option<String>,
    pub client_id: Option<String>,
    pub client_secret: Option<String>,
    pub scope: Option<String>,
}

#[derive(Clone)]
pub struct Options {
    pub(super) credentials: Credentials,
    /// The least time between two requests.
    pub(super) pause: Duration,
    pub(super) path: Option<String>,
    pub(super) params: Vec<(String, String)>,
    pub(super) headers: HeaderMap,
    /// Where a response has its rows.
    pub(super) rows: Option<String>,
    pub id: String,
    /// What follows the collection's path in an item's.
    pub(super) item: String,
    /// Whether an update sends the whole row, by PUT.
    pub puts: bool,
    /// Where a response names the next page. Empty if the user says that there is none.
    pub(super) next: Option<String>,
    /// These three name the parameter that asks for a page.
    pub(super) cursor: Option<String>,
    pub(super) page: Option<String>,
    pub(super) offset: Option<String>,
    pub(super) first_page: usize,
    pub(super) timeout: Duration,
    pub(super) retries: usize,
    pub(super) max_megabytes: u64,
    /// How many pages may be asked for at once.
    pub parallel: usize,
    /// Whether the first page will do, as only the columns are wanted.
    pub is_preview: bool,
}

impl Default for Options {
    fn default() -> Self {
        let (credentials, pause, path, params, headers, rows, next, cursor, page, offset) = Default::default();
        Self {
            credentials,
            pause,
            path,
            params,
            headers,
            rows,
            next,
            cursor,
            page,
            offset,
            id: "id".into(),
            item: "/{id}".into(),
            puts: false,
            first_page: 1,
            timeout: Duration::from_secs(60),
            retries: 5,
            max_megabytes: 64,
            parallel: 1,
            is_preview: false,
        }
    }
}

impl Options {
    /// The parameter that asks for a page by its number or offset.
    pub(super) fn counter(&self) -> Option<&str> {
        self.page.as_deref().or(self.offset.as_deref())
    }

    /// A service's options are also the defaults of its collections. No message quotes a value.
    pub fn set(&mut self, name: &str, given: Given, is_of_service: bool) -> Result<()> {
        let name = &*name.to_lowercase();
        if OF_A_SERVICE.contains(&name) && !is_of_service {
            bail!("{name} is an option of attach");
        }
        let text = match (name, given) {
            ("params" | "headers", Given::Members(members)) => {
                return members
                    .into_iter()
                    .try_for_each(|(member, value)| self.set_member(name == "headers", &member, value));
            }
            ("params" | "headers", _) => bail!("{name} takes names and values: {{name: value, …}}"),
            ("next", Given::Text(text)) => text.unwrap_or_default(),
            (_, Given::Text(Some(text))) => text,
            _ => bail!("{name} takes one value, which is not NULL"),
        };
        let whole = || text.parse::<usize>().map_err(|_| failure!("{name} must be a whole number"));
        let seconds = |of: fn(f64) -> f64| {
            let seconds = text.parse().ok().map(of).filter(|seconds| (1e-9..=86_400.0).contains(seconds));
            seconds.map(Duration::from_secs_f64).ok_or_else(|| failure!("{name} must be a number above 0"))
        };
        let credentials = &mut self.credentials;
        match name {
            "bearer" => credentials.bearer = Some(text),
            "user" => credentials.user = Some(text),
            "password" => credentials.password = Some(text),
            "token_url" => credentials.token_url = Some(text),
            "client_id" => credentials.client_id = Some(text),
            "client_secret" => credentials.client_secret = Some(text),
            "scope" => credentials.scope = Some(text),
            "rate" => self.pause = seconds(f64::recip)?,
            "path" if !is_of_service => self.path = Some(text),
            "rows" => self.rows = Some(text),
            "id" => self.id = text,
            "item" if text.contains("{id}") => self.item = text,
            "item" => bail!("item says what follows the collection's path, with {{id}} in it"),
            "update" if ["patch", "put"].contains(&&*text.to_lowercase()) => {
                self.puts = text.eq_ignore_ascii_case("put")
            }
            "update" => bail!("update must be 'patch' or 'put'"),
            "next" => self.next = Some(text),
            "cursor" => self.cursor = Some(text),
            "page" => (self.page, self.offset) = (Some(text), None),
            "offset" => (self.page, self.offset) = (None, Some(text)),
            "first_page" => self.first_page = whole()?.min(u32::MAX as usize),
            "timeout" => self.timeout = seconds(|seconds| seconds)?,
            "retries" => self.retries = whole()?,
            "max_megabytes" => self.max_megabytes = whole()?.min(4000) as u64,
            _ => {
                let names = if is_of_service {
                    [&OF_A_SERVICE[..], &OF_A_COLLECTION[1..]].concat()
                } else {
                    OF_A_COLLECTION.into()
                };
                return Err(failure!("there is no option \"{name}\" here")
                    .with_hint(format!("the options are {}", names.join(", ")))
                    .suggesting(name, names));
            }
        }
        Ok(())
    }

    /// NULL takes back what the service's options gave.
    fn set_member(&mut self, is_header: bool, name: &str, value: Option<String>) -> Result<()> {
        if !is_header {
            self.params.retain(|(own, _)| own != name);
            self.params.extend(value.map(|value| (name.into(), value)));
            return Ok(());
        }
        let header = HeaderName::try_from(name).map_err(|_| failure!("\"{name}\" cannot be the name of a header"))?;
        match value {
            Some(value) => self.headers.insert(header, header_value(name, &value)?),
            None => self.headers.remove(header),
        };
        Ok(())
    }
}

pub(super) fn header_value(name: &str, value: &str) -> Result<HeaderValue> {
    HeaderValue::try_from(value)
        .map_err(|_| failure!("the header {name} cannot hold a line break or another control character"))
}
