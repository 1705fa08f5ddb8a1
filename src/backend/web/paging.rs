//! Reads all pages of a collection, or fails: a collection that was read in part must never look whole.

use std::collections::{BTreeMap, HashSet};

use serde_json::value::RawValue;
use ureq::http::Method;
use ureq::http::header::LINK;
use url::Url;
use xxhash_rust::xxh3::xxh3_128;

use super::Options;
use super::client::{Client, Response, shown};
use crate::model::{Error, Result, bail, failure, joined};

/// A service that keeps naming further pages, all of them empty, has lost its way.
const MAX_EMPTY_PAGES: usize = 1000;
const MAX_PAGES: usize = 1_000_000;
const ODATA_LINKS: [&str; 2] = ["@odata.nextLink", "odata.nextLink"];

type Members<'a> = BTreeMap<String, &'a RawValue>;

fn members(json: &RawValue) -> Members<'_> {
    serde_json::from_str(json.get()).unwrap_or_default()
}

/// What a path of names joined by dots leads to. A name may have dots itself.
pub(super) fn find<'a>(json: &'a RawValue, path: &str) -> Option<&'a RawValue> {
    let members = members(json);
    let inner = |(at, _)| find(members.get(&path[..at])?, &path[at + 1..]);
    members.get(path).copied().or_else(|| path.match_indices('.').find_map(inner))
}

/// A text or a number as it is. None for what says that there is nothing.
fn as_text(json: &RawValue) -> Option<String> {
    let text = serde_json::from_str(json.get()).unwrap_or_else(|_| json.get().to_owned());
    Some(text).filter(|text| !["", "null", "false"].contains(&text.as_str()))
}

/// The path of a member that seems to announce a further page.
fn sign_of_more(json: &RawValue, depth: usize) -> Option<String> {
    members(json).into_iter().find_map(|(name, value)| {
        let word = name.to_lowercase().replace(['_', '-'], "");
        let is_sign = [
            "next",
            "nextpage",
            "nextlink",
            "nexturl",
            "nextcursor",
            "nextpagetoken",
            "nexttoken",
            "nextpageurl",
            "nextoffset",
            "hasmore",
            "hasnextpage",
        ]
        .contains(&word.as_str());
        match value.get().starts_with('{') {
            true if is_sign && value.get().contains(':') => Some(name),
            true => {
                (depth > 0).then(|| sign_of_more(value, depth - 1)).flatten().map(|inner| format!("{name}.{inner}"))
            }
            false => (is_sign && as_text(value).is_some_and(|text| text != "0")).then_some(name),
        }
    })
}

/// The target of the `Link` header's link with the relation `next`.
fn linked(response: &Response) -> Option<&str> {
    let links = response
        .headers
        .get_all(LINK)
        .iter()
        .filter_map(|value| value.to_str().ok())
        .flat_map(|value| value.split('<').skip(1));
    let is_next = |parameter: &str| {
        parameter.split_once('=').is_some_and(|(name, relations)| {
            name.trim().eq_ignore_ascii_case("rel")
                && relations.split([' ', '"', ',']).any(|relation| relation.eq_ignore_ascii_case("next"))
        })
    };
    links
        .filter_map(|link| link.split_once('>'))
        .find(|(_, parameters)| parameters.split(';').any(is_next))
        .map(|(target, _)| target)
}

fn with_parameter(url: &Url, name: &str, value: &str) -> Url {
    let (others, mut url): (Vec<_>, _) = (url.query_pairs().filter(|(own, _)| own != name).collect(), url.clone());
    url.query_pairs_mut().clear().extend_pairs(others).append_pair(name, value);
    url
}

pub(super) struct Pager<'a> {
    client: &'a Client,
    options: &'a Options,
    first: Url,
    /// The hashes of the URLs and of the rows of the pages so far.
    seen: HashSet<u128>,
    pages: usize,
    empty_pages: usize,
    rows: usize,
}

pub(super) type Visit<'a> = &'a mut dyn FnMut(&str) -> Result<()>;

impl<'a> Pager<'a> {
    /// Calls `visit` with the text of each row, and returns the number of pages.
    pub fn read(client: &'a Client, options: &'a Options, mut first: Url, visit: Visit) -> Result<usize> {
        options.params.iter().for_each(|(name, value)| first = with_parameter(&first, name, value));
        let mut pager = Self { client, options, first, seen: HashSet::new(), pages: 0, empty_pages: 0, rows: 0 };
        match options.counter() {
            Some(parameter) => pager.count_through(parameter, visit)?,
            None => pager.follow_links(visit)?,
        }
        Ok(pager.pages)
    }

    fn get(&self, url: &Url) -> Result<Response> {
        self.client.call(&Method::GET, url, self.options, "")
    }

    fn in_page(&self, error: Error) -> Error {
        error.context(format!("{}, page {}", shown(&self.first), self.pages))
    }

    /// Hands on the rows of a page. Returns its document, and how many they were.
    fn take<'r>(&mut self, response: &'r Response, visit: Visit) -> Result<(&'r RawValue, usize)> {
        self.pages += 1;
        let document: &RawValue = serde_json::from_str(&response.body).map_err(|error| {
            match response.body.trim_start().starts_with('<') {
                true => failure!("the response is HTML or XML, not JSON")
                    .with_hint("is it a login page, or the wrong path?"),
                false => failure!("the response is not JSON: {error}"),
            }
        })?;
        let is_list = |json: &&RawValue| json.get().starts_with('[');
        let list = match self.options.rows.as_deref().filter(|path| !path.is_empty()) {
            Some(path) => find(document, path),
            None => Some(document).filter(is_list).or_else(|| find(document, "value")),
        };
        let list = list.filter(is_list).ok_or_else(|| {
            let guess =
                members(document).into_iter().find(|(_, json)| is_list(json)).map_or("…".into(), |(name, _)| name);
            let place = self.options.rows.as_ref().map_or(String::new(), |path| format!(" at \"{path}\""));
            failure!("the response has no list of rows{place}").with_hint(format!("say where it is: rows = '{guess}'"))
        })?;
        let rows: Vec<&RawValue> = serde_json::from_str(list.get()).map_err(|error| Error::new(error.to_string()))?;
        self.empty_pages = if rows.is_empty() { self.empty_pages + 1 } else { 0 };
        if (!rows.is_empty() && !self.seen.insert(xxh3_128(list.get().as_bytes())))
            || self.empty_pages > MAX_EMPTY_PAGES
        {
            return Err(failure!("the paging loops: this page brings nothing new")
                .with_hint("does the service know this way of paging?"));
        }
        if self.pages > MAX_PAGES {
            bail!("there are more than {MAX_PAGES} pages");
        }
        self.rows += rows.len();
        rows.iter().try_for_each(|row| visit(row.get())).map(|()| (document, rows.len()))
    }

    /// By page number or offset, until a page is empty: a short one may only show the service's own limit.
    fn count_through(&mut self, parameter: &str, visit: Visit) -> Result<()> {
        let (mut size, is_offset) = (0, self.options.page.is_none());
        loop {
            let number = |ahead: usize| {
                if is_offset { self.rows + ahead * size } else { self.options.first_page + self.pages + ahead }
            };
            let urls = (0..if size == 0 { 1 } else { self.options.parallel })
                .map(|ahead| with_parameter(&self.first, parameter, &number(ahead).to_string()));
            let pager = &*self;
            let responses: Vec<_> = std::thread::scope(|scope| {
                let threads: Vec<_> = urls.map(|url| scope.spawn(move || pager.get(&url))).collect();
                threads.into_iter().map(|thread| joined(thread.join())).collect()
            });
            for response in responses {
                let (_, rows) = self.take(&response?, visit).map_err(|error| self.in_page(error))?;
                if rows == 0 || self.options.is_preview {
                    return Ok(());
                }
                // The later offsets of this round were counted on pages of one size.
                if std::mem::replace(&mut size, rows) != rows && is_offset {
                    break;
                }
            }
        }
    }

    fn follow_links(&mut self, visit: Visit) -> Result<()> {
        let mut next = Some(self.first.clone());
        while let Some(url) = next.filter(|_| !(self.options.is_preview && self.rows > 0)) {
            if !self.seen.insert(xxh3_128(url.as_str().as_bytes())) {
                return Err(self.in_page(failure!("the paging loops: the next page is an earlier one")));
            }
            let response = self.get(&url)?;
            let found = self.take(&response, visit).and_then(|(document, _)| self.next(&response, document));
            next = found.map_err(|error| self.in_page(error))?;
        }
        Ok(())
    }

    fn next(&self, response: &Response, document: &RawValue) -> Result<Option<Url>> {
        let at = |path: &str| find(document, path);
        let (given, link) = match self.options.next.as_deref() {
            Some("") => return Ok(None),
            Some(path) => (at(path), at(path).and_then(as_text)),
            None if self.options.cursor.is_some() => bail!("cursor needs next, which says where the response has it"),
            None => (
                None,
                linked(response).map(str::to_owned).or_else(|| ODATA_LINKS.into_iter().find_map(at).and_then(as_text)),
            ),
        };
        let total = response.headers.get("x-total-count").and_then(|total| total.to_str().ok()?.parse().ok());
        if let Some(total) = total.filter(|total: &usize| link.is_none() && *total > self.rows) {
            return Err(failure!("the service has {total} rows, and gave {} and no further page", self.rows)
                .with_hint("say how to get the rest: page = '…' or offset = '…'; or that these will do: next = null"));
        }
        match (link, &self.options.cursor) {
            (Some(cursor), Some(parameter)) => Ok(Some(with_parameter(&self.first, parameter, &cursor))),
            (Some(link), None) if !link.contains(['/', '?']) || link.starts_with('{') => {
                Err(failure!("what names the next page is no URL")
                    .with_hint("if it is a number or a token, name its parameter: cursor = '…'"))
            }
            (Some(link), None) => self.client.follow(&response.url, &link).map(Some),
            (None, _) => match sign_of_more(document, 2).filter(|_| given.is_none()) {
                Some(path) => {
                    Err(failure!("\"{path}\" seems to announce a further page, which syncql was not told how to get")
                        .with_hint(format!(
                            "say how: next = '{path}', page = '…' or offset = '…'; or that there is none: next = null"
                        )))
                }
                None => Ok(None),
            },
        }
    }
}
