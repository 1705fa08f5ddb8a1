//! A service, and one of its collections as a database of one table.

use std::sync::Arc;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::value::RawValue;
use ureq::http::Method;
use ureq::http::header::LOCATION;
use url::Url;

use super::client::{Client, Response, shown};
use super::paging::find;
use super::{Options, Recount};
use crate::backend::objects::Names;
use crate::backend::{Access, Dialect, Driver, Environment, Link, Scan, Write, file};
use crate::model::{
    Batch, Batcher, Error, ErrorKind, Field, ForeignKey, Notation, Operation, Result, Scalar, Sink, Table, TableKind,
    TableName, Value, bail, failure, json,
};
use crate::spill::{Spool, SpoolWriter};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// A value as one part of a path, from which it cannot break out.
pub fn segment(value: &str) -> Result<String> {
    match value {
        "" | "." | ".." => Err(failure!("'{value}' cannot be a part of a URL's path").of_kind(ErrorKind::Row)),
        _ => Ok(utf8_percent_encode(value, RESERVED).to_string()),
    }
}

/// The write of one row.
pub struct Request {
    pub operation: Operation,
    /// NULL for an insert.
    pub id: Scalar,
    pub body: String,
}

#[derive(Clone)]
pub struct WebDriver {
    client: Arc<Client>,
    pub options: Options,
    /// Those that every request has.
    service_params: Vec<(String, String)>,
    /// None for the service itself.
    collection: Option<Url>,
    recount: Recount,
}

impl WebDriver {
    pub fn is_address(address: &str) -> bool {
        address.split_once("://").is_some_and(|(scheme, _)| ["http", "https"].contains(&&*scheme.to_lowercase()))
    }

    pub fn new(address: &str, mut options: Options, environment: &Environment) -> Result<Self> {
        let mut base = Url::parse(address).map_err(|error| failure!("this is no URL: {error}"))?;
        let decoded = |text: &str| {
            Some(percent_decode_str(text).decode_utf8_lossy().into_owned()).filter(|text| !text.is_empty())
        };
        let credentials = &mut options.credentials;
        credentials.user = credentials.user.take().or(decoded(base.username()));
        credentials.password = credentials.password.take().or(base.password().and_then(decoded));
        let _ = (base.set_username(""), base.set_password(None));
        Ok(Self {
            client: Arc::new(Client::new(base, &options, &environment.cancel)?),
            service_params: options.params.clone(),
            options,
            collection: None,
            recount: Recount::default(),
        })
    }

    pub fn collection(&self, name: &TableName, options: Options, recount: Recount) -> Result<Self> {
        let named = name.schema.iter().chain([&name.name]).map(|part| segment(part));
        let path =
            options.path.clone().map_or_else(|| named.collect::<Result<Vec<_>>>().map(|parts| parts.join("/")), Ok)?;
        let ((path, query), mut url) = (path.split_once('?').unwrap_or((&path, "")), self.client.base.clone());
        url.set_path(&format!("{}/{}", self.client.base.path().trim_end_matches('/'), path.trim_start_matches('/')));
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(url::form_urlencoded::parse(query.as_bytes()));
        }
        Ok(Self { options, collection: Some(url), recount, ..self.clone() })
    }

    fn url(&self) -> Result<&Url> {
        self.collection.as_ref().ok_or_else(|| failure!("a web service cannot list its collections"))
    }

    /// Returns the id that the service names for an inserted row, or else NULL.
    pub fn send(&self, request: &Request) -> Result<Scalar> {
        let mut url = self.url()?.clone();
        if request.operation != Operation::Insert {
            let item = self.options.item.replace(
                "{id}",
                &segment(&request.id.get().to_string()).map_err(|error| error.context(&self.options.id))?,
            );
            url.set_path(&format!("{}{item}", self.url()?.path().trim_end_matches('/')));
        }
        url.query_pairs_mut().extend_pairs(&self.service_params);
        if url.query() == Some("") {
            url.set_query(None);
        }
        let update = if self.options.puts { Method::PUT } else { Method::PATCH };
        let response = self.client.call(
            &[Method::POST, update, Method::DELETE][request.operation as usize],
            &url,
            &self.options,
            &request.body,
        )?;
        if response
            .body
            .trim_start()
            .get(..14)
            .is_some_and(|start| start.to_lowercase().starts_with("<!doctype html") || start.starts_with("<html"))
        {
            return Err(failure!("{} answered a write with HTML", shown(&url))
                .with_hint("is it a login page, or the wrong path?"));
        }
        Ok(self.id_in(&response).unwrap_or(Scalar::new(Value::Null)))
    }

    fn id_in(&self, response: &Response) -> Option<Scalar> {
        let (document, id) = (serde_json::from_str::<&RawValue>(&response.body).ok(), &self.options.id);
        let paths = self.options.rows.iter().map(|rows| format!("{rows}.{id}")).chain([id.clone()]);
        let member = paths.filter_map(|path| find(document?, &path)).find_map(|id| serde_json::from_str(id.get()).ok());
        member.as_ref().map(json::scalar).or_else(|| {
            let location = response.url.join(response.header(LOCATION)?).ok()?;
            let (before, after) = self.options.item.split_once("{id}")?;
            let last = location.path().strip_suffix(after)?.trim_end_matches('/').rsplit_once(before)?.1;
            Some(Scalar::new(&*percent_decode_str(last).decode_utf8().ok()?))
        })
    }
}

impl Driver for WebDriver {
    fn dialect(&self) -> &'static dyn Dialect {
        file::of_documents()
    }

    fn location(&self) -> String {
        shown(self.collection.as_ref().unwrap_or(&self.client.base))
    }

    /// Two aliases of one service may differ in any option.
    fn identity(&self) -> String {
        format!("{} {:p}", self.location(), Arc::as_ptr(&self.client))
    }

    fn open(&self) -> Result<Box<dyn Link>> {
        Ok(Box::new(WebLink { driver: self.clone(), read: None }))
    }

    fn web(&self) -> Option<&WebDriver> {
        Some(self)
    }
}

struct WebLink {
    driver: WebDriver,
    /// Any row may bring a new name, so the collection is read whole before it can be described.
    read: Option<(Names, Spool)>,
}

impl WebLink {
    fn read(&mut self) -> Result<&(Names, Spool)> {
        if self.read.is_none() {
            let (driver, mut names, mut objects) = (&self.driver, Names::default(), SpoolWriter::default());
            driver.recount.read(&driver.client, &driver.options, driver.url()?, &mut |object| {
                names.observe(object)?;
                objects.push_row(&[Value::Text(object)])
            })?;
            if names.all.is_empty() {
                names.observe(&json::object([(driver.options.id.as_str(), Value::Null)]))?;
            }
            self.read = Some((names, objects.finish()?));
        }
        Ok(self.read.get_or_insert_default())
    }
}

fn no_sql() -> Error {
    failure!("a web service runs no SQL, and is written only by sync")
}

impl Link for WebLink {
    fn dialect(&self) -> &'static dyn Dialect {
        self.driver.dialect()
    }

    fn schemas(&mut self) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    fn tables(&mut self, _schema: Option<&str>) -> Result<Vec<(String, TableKind)>> {
        bail!("a web service cannot list its collections")
    }

    fn describe(&mut self, name: &TableName) -> Result<Option<Table>> {
        let (names, objects) = self.read()?;
        let mut table = Table {
            kind: TableKind::Collection { is_empty: objects.is_empty() },
            ..Table::new(name.clone(), names.fields(&Notation::default()))
        };
        table.primary_key.extend(table.position(&self.driver.options.id));
        Ok(Some(table))
    }

    fn referrers(&mut self, _table: &TableName) -> Result<Vec<ForeignKey>> {
        Ok(Vec::new())
    }

    fn scan(&mut self, scan: &Scan, sink: Sink) -> Result<()> {
        let (names, objects) = self.read()?;
        // The collection may have been read again since it was described.
        let places: Vec<_> = scan
            .fields()
            .iter()
            .map(|field| names.all.iter().position(|name| *name == field.name).unwrap_or(names.all.len()))
            .collect();
        let mut hand_on =
            |batch: Batch| sink(batch.clone().beside(&Batch::nulls(1, batch.rows)).project(places.iter().copied()));
        let mut batcher = Batcher::new(names.all.len());
        objects.each_row(|batch, row| {
            names.push(batch.get(row, 0).as_text().unwrap_or("{}"), &mut batcher.columns)?;
            batcher.end_row().map_or(Ok(()), &mut hand_on)
        })?;
        batcher.finish().map_or(Ok(()), hand_on)
    }

    fn query_fields(&mut self, _sql: &str, _parameters: &[Value]) -> Result<Vec<Field>> {
        Err(no_sql())
    }

    fn query(&mut self, _sql: &str, _parameters: &[Value], _sink: Sink) -> Result<()> {
        Err(no_sql())
    }

    fn execute(&mut self, _sql: &str, _parameters: &[Value]) -> Result<()> {
        Err(no_sql())
    }

    fn begin(&mut self, _access: Access) -> Result<()> {
        Ok(())
    }

    fn commit(&mut self) -> Result<()> {
        Ok(())
    }

    fn rollback(&mut self) -> Result<()> {
        Ok(())
    }

    fn write(&mut self, _write: &Write, _rows: &Spool) -> Result<usize> {
        Err(no_sql())
    }

    fn insert_returning(&mut self, _write: &Write, _rows: &Spool, _returned: &[usize]) -> Result<Spool> {
        Err(no_sql())
    }
}
