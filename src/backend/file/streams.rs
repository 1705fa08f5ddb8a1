//! A text file's bytes, through its compression and encoding.

use std::fs::File;
use std::io::{self, BufWriter, Read, Write};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use encoding_rs_io::DecodeReaderBytesBuilder;

use super::format::Source;
use crate::model::{Error, Result, bail, failure};

/// The longest record or line that is read.
pub(super) const MAX_RECORD_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Compression {
    None,
    Gzip,
    Zstd,
}

impl Compression {
    /// A file's name without the ending that says how it is compressed.
    pub fn split(name: &str) -> (&str, Self) {
        let endings = [(".gz", Self::Gzip), (".zst", Self::Zstd)];
        endings
            .into_iter()
            .find_map(|(ending, kind)| Some((name.strip_suffix(ending)?, kind)))
            .unwrap_or((name, Self::None))
    }
}

pub(super) fn not_text(line: usize) -> Error {
    failure!("line {line} is not valid UTF-8")
        .with_hint("name the file's encoding, such as (encoding = 'windows-1252')")
}

pub(super) fn read_error(error: io::Error) -> Error {
    if error.kind() == io::ErrorKind::UnexpectedEof { failure!("the file is cut off") } else { error.into() }
}

impl Source {
    fn bytes(&self) -> io::Result<Box<dyn Read + Send>> {
        let file = File::open(&self.path)?;
        Ok(match self.compression {
            Compression::None => Box::new(file),
            Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(file)),
            Compression::Zstd => Box::new(zstd::Decoder::new(file)?),
        })
    }

    /// The file as UTF-8 that has yet to be checked.
    pub fn text(&self) -> io::Result<impl Read + Send + use<>> {
        let encoding = self.options.encoding.filter(|encoding| *encoding != UTF_8);
        Ok(DecodeReaderBytesBuilder::new()
            .encoding(encoding)
            .bom_override(true)
            .utf8_passthru(true)
            .strip_bom(true)
            .build(self.bytes()?))
    }

    /// Writes text to `to` in this file's compression and encoding, with its byte order mark if it has one.
    pub fn write_text(&self, to: &File, pieces: impl Iterator<Item = Result<String>>) -> Result<()> {
        let mut start = Vec::new();
        let _ = self.bytes().and_then(|bytes| bytes.take(3).read_to_end(&mut start));
        let marked = Encoding::for_bom(&start).map(|(encoding, _)| encoding);
        let encoding = marked.or(self.options.encoding).unwrap_or(UTF_8);
        let mark = marked.is_some() || (start.is_empty() && [UTF_16LE, UTF_16BE].contains(&encoding));
        let mut pieces = mark.then(|| Ok("\u{feff}".into())).into_iter().chain(pieces);
        let mut write = |out: &mut dyn Write| {
            pieces.try_for_each(|piece| Ok::<_, Error>(out.write_all(&encode(piece?, encoding)?)?))
        };
        let mut file = BufWriter::new(to);
        match self.compression {
            Compression::None => write(&mut file)?,
            Compression::Gzip => {
                let mut packer = flate2::write::GzEncoder::new(&mut file, flate2::Compression::new(3));
                write(&mut packer)?;
                packer.finish()?;
            }
            Compression::Zstd => {
                let mut packer = zstd::Encoder::new(&mut file, 0)?;
                packer.include_checksum(true)?;
                write(&mut packer)?;
                packer.finish()?;
            }
        }
        Ok(file.flush()?)
    }
}

fn encode(text: String, encoding: &'static Encoding) -> Result<Vec<u8>> {
    if encoding == UTF_8 {
        return Ok(text.into_bytes());
    }
    if encoding == UTF_16LE || encoding == UTF_16BE {
        return Ok(text
            .encode_utf16()
            .flat_map(if encoding == UTF_16LE { u16::to_le_bytes } else { u16::to_be_bytes })
            .collect());
    }
    match encoding.encode(&text) {
        (bytes, _, false) => Ok(bytes.into_owned()),
        _ => {
            let foreign = text.chars().find(|c| encoding.encode(c.encode_utf8(&mut [0; 4])).2);
            bail!("the encoding {} has no character '{}'", encoding.name(), foreign.unwrap_or_default())
        }
    }
}
