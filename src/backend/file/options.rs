//! The options that may follow a file's name.

use encoding_rs::Encoding;

use super::format::Kind;
use crate::model::{Notation, Result, Value, bail, failure};

const NAMES: [&str; 8] = ["delimiter", "header", "skip", "encoding", "decimal", "dateformat", "null", "sheet"];

/// What is not given is taken from the file.
#[derive(Clone, Debug, Default)]
pub struct Options {
    pub(super) delimiter: Option<u8>,
    pub(super) has_no_header: bool,
    pub(super) skip: Option<usize>,
    pub(super) encoding: Option<&'static Encoding>,
    pub(super) notation: Notation,
    pub(super) null: Option<String>,
    pub(super) sheet: Option<String>,
    given: Vec<String>,
}

impl Options {
    pub fn set(&mut self, name: &str, value: Value) -> Result<()> {
        let (name, text) = (name.to_lowercase(), value.to_string());
        match (name.as_str(), text.as_bytes()) {
            ("delimiter", b"\\t") => self.delimiter = Some(b'\t'),
            ("delimiter", &[byte]) if !b"\"\r\n".contains(&byte) => self.delimiter = Some(byte),
            ("delimiter", _) => bail!("delimiter must be one ASCII character other than a quote or a line break"),
            ("header", b"true" | b"1") => self.has_no_header = false,
            ("header", b"false" | b"0") => self.has_no_header = true,
            ("header", _) => bail!("header must be true or false"),
            ("skip", _) => self.skip = Some(text.parse().map_err(|_| failure!("skip must be a number of lines"))?),
            ("encoding", _) => {
                let label = text.to_lowercase().replace("latin-", "latin").replace("utf-8-sig", "utf-8");
                let unknown = || {
                    failure!("there is no encoding {}", value.quoted())
                        .with_hint("try 'utf-8', 'windows-1252' or 'utf-16'")
                };
                self.encoding = Some(Encoding::for_label_no_replacement(label.as_bytes()).ok_or_else(unknown)?);
            }
            ("decimal", &[sign @ (b'.' | b',')]) => self.notation.decimal = Some(sign.into()),
            ("decimal", _) => bail!("decimal must be '.' or ','"),
            ("dateformat", _) => self.notation.date_format = Some(text),
            ("null", _) => self.null = Some(text),
            ("sheet", _) => self.sheet = Some(text),
            _ => {
                let unknown = failure!("a file has no option \"{name}\"")
                    .with_hint(format!("the options are {}", NAMES.join(", ")));
                return Err(unknown.suggesting(&name, NAMES));
            }
        }
        self.given.push(name);
        Ok(())
    }

    pub(super) fn check_for(&self, kind: Kind) -> Result<()> {
        let allowed: &[&str] = match kind {
            Kind::Csv | Kind::Tsv => &NAMES[..7],
            Kind::Json | Kind::JsonLines => &["encoding", "decimal", "dateformat"],
            Kind::Xlsx => &["header", "skip", "decimal", "dateformat", "null", "sheet"],
            Kind::Parquet => &[],
        };
        match self.given.iter().find(|name| !allowed.contains(&name.as_str())) {
            Some(name) => bail!("the option \"{name}\" does not apply to this kind of file"),
            None => Ok(()),
        }
    }
}
