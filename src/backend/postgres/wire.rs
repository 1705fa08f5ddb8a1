//! Frames the messages of a connection.

use std::io::{self, Read, Write};
use std::time::Duration;

use bytes::BytesMut;

use crate::backend::link::CONTENDED;
use crate::model::{Error, ErrorKind, Result, failure};

const BUFFER_BYTES: usize = 256 << 10;
/// A long answer is read in fewer, larger pieces by pausing this long whenever it has been caught up with.
/// That spares the server waking us for each 8 kB that it sends.
const PAUSE: Duration = Duration::from_micros(400);
const LONG_ANSWER_BYTES: usize = 1 << 20;
/// The server never sends a longer message.
const MAX_MESSAGE_BYTES: usize = 1 << 30;

pub(super) trait Stream: Read + Write + Send {}

impl<T: Read + Write + Send> Stream for T {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    buffer: Vec<u8>,
    start: usize,
    /// TLS hands out one small record at a time, which says nothing of how much is waiting.
    is_plain: bool,
    end: usize,
    /// Of the present answer.
    received: usize,
    /// Messages that `flush` will send.
    pub out: BytesMut,
    pub broken: bool,
}

pub(super) fn lost(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut => failure!("the server did not answer in time"),
        _ => failure!("the connection to the server was lost: {error}"),
    }
}

pub(super) fn malformed() -> Error {
    failure!("the server sent a message that cannot be read")
}

impl Wire {
    pub fn new(stream: Box<dyn Stream>, is_plain: bool) -> Self {
        Self {
            stream,
            buffer: vec![0; BUFFER_BYTES],
            start: 0,
            is_plain,
            end: 0,
            received: 0,
            out: BytesMut::new(),
            broken: false,
        }
    }

    pub fn flush(&mut self) -> Result<()> {
        let sent = self.stream.write_all(&self.out).and_then(|()| self.stream.flush());
        self.out.clear();
        self.received = 0;
        self.broken |= sent.is_err();
        sent.map_err(lost)
    }

    /// The tag and body of the next message.
    #[inline]
    pub fn next(&mut self) -> Result<(u8, &[u8])> {
        self.need(5)?;
        let mut header = Reader(&self.buffer[self.start..]);
        let ([tag], length) = (header.array()?, header.i32()? as usize);
        if !(4..=MAX_MESSAGE_BYTES).contains(&length) {
            self.broken = true;
            return Err(malformed());
        }
        self.need(1 + length)?;
        self.start += 1 + length;
        Ok((tag, &self.buffer[self.start + 4 - length..self.start]))
    }

    #[inline]
    fn need(&mut self, bytes: usize) -> Result<()> {
        if self.end - self.start >= bytes { Ok(()) } else { self.read(bytes).inspect_err(|_| self.broken = true) }
    }

    fn read(&mut self, bytes: usize) -> Result<()> {
        if self.received > LONG_ANSWER_BYTES && self.end < self.buffer.len() / 4 && self.is_plain {
            std::thread::sleep(PAUSE);
        }
        self.buffer.copy_within(self.start..self.end, 0);
        (self.start, self.end) = (0, self.end - self.start);
        while self.end < bytes {
            if self.end == self.buffer.len() {
                self.buffer.resize((2 * self.end).min(bytes), 0);
            }
            match self.stream.read(&mut self.buffer[self.end..]) {
                Ok(0) => return Err(lost(io::ErrorKind::UnexpectedEof.into())),
                Ok(count) => (self.end, self.received) = (self.end + count, self.received + count),
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(lost(error)),
            }
        }
        Ok(())
    }
}

/// Takes values off the front of a message.
pub(super) struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    #[inline(always)]
    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        self.bytes(N)?.try_into().map_err(|_| malformed())
    }

    #[inline(always)]
    pub fn i16(&mut self) -> Result<i16> {
        self.array().map(i16::from_be_bytes)
    }

    #[inline(always)]
    pub fn i32(&mut self) -> Result<i32> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline(always)]
    pub fn i64(&mut self) -> Result<i64> {
        self.array().map(i64::from_be_bytes)
    }

    pub fn string(&mut self) -> Result<String> {
        let text = self.bytes(memchr::memchr(0, self.0).ok_or_else(malformed)? + 1)?;
        Ok(String::from_utf8_lossy(&text[..text.len() - 1]).into_owned())
    }
}

pub(super) fn server_error(body: &[u8]) -> Error {
    let part = |tag| {
        let found = body.split(|byte| *byte == 0).find_map(|part| part.strip_prefix(&[tag]));
        found.map(|text| String::from_utf8_lossy(text).into_owned())
    };
    let (code, message) = (part(b'C').unwrap_or_default(), part(b'M').unwrap_or_default());
    let error = Error::new(part(b'D').map_or(message.clone(), |detail| format!("{message}: {detail}")));
    // Bad data, a broken constraint, a view's check option, an index entry too large, a trigger's `raise`.
    let is_of_a_row = ["22", "23", "44", "54000", "P0001"].iter().any(|class| code.starts_with(class));
    let error = error.of_kind(if is_of_a_row { ErrorKind::Row } else { ErrorKind::Failed });
    match part(b'H') {
        // A deadlock, a conflict, a lock that was not to be had.
        _ if code.starts_with("40") || code == "55P03" => error.with_hint(CONTENDED),
        Some(hint) => error.with_hint(hint),
        None => error,
    }
}
