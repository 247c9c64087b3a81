//! Cuts a response into rows and a terminator, looking at each byte a bounded number of times.

use std::mem::take;

use bytes::{Buf, Bytes};
use datastructure::{Seq, limits};
use futures_util::StreamExt;
use serde::Deserialize;
use serde::de::IgnoredAny;

use crate::ports::{ByteStream, ChangesFeed};
use crate::{Failure, FeedRequest, PageStyle, Stage};

/// An open request. Dropping it cancels the request.
pub(crate) struct Frames {
    body: ByteStream,
    unread: Bytes,
    framer: Framer,
}

pub(crate) enum Frame {
    /// JSON that nothing has validated yet.
    Row(Vec<u8>),
    End(Terminator),
}

#[derive(Deserialize)]
pub(crate) struct Terminator {
    pub last_seq: Seq,
    pub pending: Option<u64>,
}

impl Frames {
    pub async fn open(feed: &dyn ChangesFeed, request: &FeedRequest) -> Result<Self, Failure> {
        let response = feed.changes(request).await?;
        if response.status != 200 {
            return Err(Failure::from_status(response.status, response.retry_after));
        }
        let framer = match request.style {
            PageStyle::Continuous => Framer::Lines(Lines::default()),
            PageStyle::Normal => Framer::Results(Results::default()),
        };
        Ok(Self { body: response.body, unread: Bytes::new(), framer })
    }

    pub async fn next(&mut self) -> Result<Frame, Failure> {
        loop {
            while !self.unread.is_empty() {
                let frame = match &mut self.framer {
                    Framer::Lines(lines) => lines.advance(&mut self.unread)?,
                    Framer::Results(results) => results.advance(&mut self.unread)?,
                };
                if let Some(frame) = frame {
                    return Ok(frame);
                }
            }
            self.unread = match self.body.next().await {
                Some(Ok(bytes)) => bytes,
                Some(Err(error)) => {
                    return Err(Failure::transient("the changes feed broke off").caused_by(error));
                }
                None => return self.unfinished_line(),
            };
        }
    }

    /// A terminator needs no newline after it.
    fn unfinished_line(&self) -> Result<Frame, Failure> {
        let end = match &self.framer {
            Framer::Lines(lines) => terminator(&lines.line),
            Framer::Results(_) => None,
        };
        end.map(Frame::End).ok_or_else(|| Failure::transient("the changes feed ended before its last_seq"))
    }
}

enum Framer {
    Lines(Lines),
    Results(Results),
}

/// A continuous feed: one object on each line that is not blank.
#[derive(Default)]
struct Lines {
    line: Vec<u8>,
}

impl Lines {
    fn advance(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Failure> {
        if self.line.is_empty() && !starts_object(input)? {
            return Ok(None);
        }
        let newline = memchr::memchr(b'\n', input);
        shift(input, newline.unwrap_or(input.len()), &mut self.line)?;
        Ok(newline.map(|_| {
            let line = take(&mut self.line);
            terminator(&line).map_or(Frame::Row(line), Frame::End)
        }))
    }
}

fn terminator(line: &[u8]) -> Option<Terminator> {
    // The search spares nearly every row a second parse.
    memchr::memmem::find(line, br#""last_seq""#)?;
    serde_json::from_slice(line).ok()
}

/// A normal feed in any layout. The members of `results` are lifted out, and the rest is parsed at the end.
#[derive(Default)]
struct Results {
    place: Place,
    nesting: Nesting,
    envelope: Vec<u8>,
    row: Vec<u8>,
}

#[derive(Clone, Copy, Default)]
enum Place {
    #[default]
    Envelope,
    BeforeFirstRow,
    BeforeRow,
    Row,
    AfterRow,
}

impl Results {
    fn advance(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Failure> {
        match self.place {
            Place::Envelope => self.in_envelope(input),
            Place::Row => {
                let bracket = self.nesting.next_bracket(input);
                shift(input, bracket.unwrap_or(input.len()), &mut self.row)?;
                if self.nesting.depth > 2 {
                    return Ok(None);
                }
                self.place = Place::AfterRow;
                Ok(Some(Frame::Row(take(&mut self.row))))
            }
            between => {
                skip_blanks(input);
                self.place = match (between, input.first()) {
                    (_, None) => between,
                    (Place::BeforeFirstRow | Place::BeforeRow, Some(b'{')) => Place::Row,
                    (Place::BeforeFirstRow | Place::AfterRow, Some(b']')) => Place::Envelope,
                    (Place::AfterRow, Some(b',')) => {
                        input.advance(1);
                        Place::BeforeRow
                    }
                    _ => {
                        return Err(Failure::terminal(
                            Stage::Protocol,
                            "the changes feed has malformed results",
                        ));
                    }
                };
                Ok(None)
            }
        }
    }

    fn in_envelope(&mut self, input: &mut Bytes) -> Result<Option<Frame>, Failure> {
        #[derive(Deserialize)]
        struct Envelope {
            /// Empty, or some row was not lifted out.
            #[serde(rename = "results")]
            _results: [IgnoredAny; 0],
            last_seq: Seq,
            pending: Option<u64>,
        }

        if self.envelope.is_empty() && !starts_object(input)? {
            return Ok(None);
        }
        let bracket = self.nesting.next_bracket(input);
        shift(input, bracket.unwrap_or(input.len()), &mut self.envelope)?;
        if self.nesting.depth == 0 {
            let Envelope { last_seq, pending, .. } = serde_json::from_slice(&self.envelope)
                .map_err(|error| Failure::malformed("response", &error))?;
            return Ok(Some(Frame::End(Terminator { last_seq, pending })));
        }
        if bracket.is_some() && self.nesting.depth == 2 && opens_results(&self.envelope) {
            self.place = Place::BeforeFirstRow;
        }
        Ok(None)
    }
}

fn opens_results(envelope: &[u8]) -> bool {
    let key = envelope.strip_suffix(b"[").and_then(|rest| rest.trim_ascii_end().strip_suffix(b":"));
    key.is_some_and(|key| key.trim_ascii_end().ends_with(br#""results""#))
}

/// How deep in JSON the bytes so far have led.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    escaped: bool,
}

impl Nesting {
    /// Reads up to and including the next bracket outside a string, and returns how many bytes that took.
    fn next_bracket(&mut self, bytes: &[u8]) -> Option<usize> {
        let mut read = 0;
        loop {
            if self.in_string && !self.escaped {
                read += memchr::memchr2(b'"', b'\\', &bytes[read..])?;
            }
            let byte = *bytes.get(read)?;
            read += 1;
            match byte {
                _ if self.escaped => self.escaped = false,
                b'\\' => self.escaped = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' | b'[' => {
                    self.depth += 1;
                    return Some(read);
                }
                b'}' | b']' => {
                    self.depth = self.depth.saturating_sub(1);
                    return Some(read);
                }
                _ => {}
            }
        }
    }
}

fn skip_blanks(input: &mut Bytes) {
    input.advance(input.len() - input.trim_ascii_start().len());
}

/// Skips to the opening brace, or returns false if the input runs out first.
fn starts_object(input: &mut Bytes) -> Result<bool, Failure> {
    skip_blanks(input);
    match input.first() {
        None => Ok(false),
        Some(b'{') => Ok(true),
        Some(_) => Err(Failure::terminal(
            Stage::Protocol,
            "the answer is not CouchDB's JSON; a proxy or a login page may be answering in its place",
        )),
    }
}

fn shift(input: &mut Bytes, length: usize, buffer: &mut Vec<u8>) -> Result<(), Failure> {
    if buffer.len() + length > limits::DOCUMENT_BYTES {
        let message =
            format!("a row of the changes feed is over the limit of {} MiB", limits::DOCUMENT_BYTES >> 20);
        return Err(Failure::terminal(Stage::Protocol, message));
    }
    buffer.extend_from_slice(&input[..length]);
    input.advance(length);
    Ok(())
}
