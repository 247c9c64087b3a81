//! `_bulk_docs`. A request with one malformed or oversized document stores nothing.

use std::cell::Cell;
use std::fmt;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::sync::Arc;

use hyper::StatusCode;
use jiter::Jiter;
use serde::Deserializer;
use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::json;
use serde_json::value::RawValue;

use super::edit::{self, ENVELOPE_BYTES, Outcome};
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{SentRev, Submitted};
use crate::http::reply::{self, Page, Reply};
use crate::http::request::Request;
use crate::http::upload::Content;
use crate::http::{Refusal, Result};
use crate::members::{Members, each_member};

/// Documents are written in groups of about this size, which bounds the store's memory and readers' wait.
const GROUP_BYTES: usize = 6 << 20;
const GROUP_DOCUMENTS: usize = 2_000;
/// What an ancestor takes in a history and a revision tree.
const REVISION_BYTES: usize = 300;

pub async fn write(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    request.require_json()?;
    let upload = app.uploads.receive(&mut request, app.limits.request_bytes).await?;
    let (owner, limit) = (app.clone(), app.limits.document_bytes);
    let rows = app.writers.run(move || {
        let mut writer = Writer::new(&owner, &db);
        match upload.into_content()? {
            Content::Memory(bytes) => {
                let docs = parse_whole(&bytes, limit, &mut writer.new_edits)?;
                drop(bytes);
                writer.check(docs.iter().any(lacks_revision))?;
                docs.into_iter().try_for_each(|doc| writer.push(doc))?;
            }
            Content::File(file) => {
                let mut any_lacks_revision = false;
                writer.new_edits = parse_file(&file, limit, &mut |doc| {
                    any_lacks_revision |= lacks_revision(&doc);
                    Ok(())
                })?;
                writer.check(any_lacks_revision)?;
                parse_file(&file, limit, &mut |doc| writer.push(doc))?;
            }
        }
        writer.finish()
    });
    Ok(reply::whole(StatusCode::CREATED, rows.await?))
}

fn lacks_revision(doc: &Submitted) -> bool {
    matches!(doc.revision, SentRev::Ordinary(None))
}

struct Writer<'a> {
    app: &'a App,
    db: &'a Arc<Db>,
    new_edits: bool,
    group: Vec<Submitted>,
    group_bytes: usize,
    rows: Page,
}

impl<'a> Writer<'a> {
    fn new(app: &'a App, db: &'a Arc<Db>) -> Self {
        let mut rows = Page::default();
        rows.text("[");
        Self { app, db, new_edits: true, group: Vec::new(), group_bytes: 0, rows }
    }

    fn check(&self, any_lacks_revision: bool) -> Result<()> {
        if any_lacks_revision && !self.new_edits { Err(edit::no_revision()) } else { Ok(()) }
    }

    fn push(&mut self, doc: Submitted) -> Result<()> {
        self.group_bytes += doc.id.as_str().len() + doc.body.len();
        if let SentRev::Ordinary(Some(history)) = &doc.revision {
            self.group_bytes += history.revs().count() * REVISION_BYTES;
        }
        self.group.push(doc);
        if self.group_bytes >= GROUP_BYTES || self.group.len() >= GROUP_DOCUMENTS {
            self.commit()
        } else {
            Ok(())
        }
    }

    fn commit(&mut self) -> Result<()> {
        self.group_bytes = 0;
        let outcomes = edit::commit(self.app, self.db, std::mem::take(&mut self.group), self.new_edits)?;
        // A replicated write lists only failures, and has none.
        for Outcome { id, rev } in outcomes.into_iter().filter(|_| self.new_edits) {
            let Refusal { error, reason, .. } = Refusal::conflict();
            self.rows.row().value(&match rev {
                Some(rev) => json!({ "ok": true, "id": id, "rev": rev }),
                None => json!({ "id": id, "error": error, "reason": reason }),
            });
        }
        Ok(())
    }

    fn finish(mut self) -> Result<Vec<u8>> {
        self.commit()?;
        Ok(self.rows.text("]\n").take())
    }
}

fn parse_whole(bytes: &[u8], limit: u64, new_edits: &mut bool) -> Result<Vec<Submitted>> {
    let (mut parser, mut docs) = (Jiter::new(bytes), None);
    each_member(&mut parser, |key, parser| {
        match key.as_str() {
            "docs" => {
                let (docs, mut next) = (docs.get_or_insert_with(Vec::new), parser.next_array()?);
                while next.is_some() {
                    docs.push(Submitted::new(&Members::read(parser)?, None, None, limit)?);
                    next = parser.array_step()?;
                }
            }
            "new_edits" => *new_edits = parser.next_bool()?,
            _ => parser.next_skip()?,
        }
        Ok(())
    })?;
    parser.finish()?;
    docs.ok_or_else(Refusal::wrong_form)
}

/// Hands over the documents of a large request one by one, and returns its `new_edits`.
fn parse_file(mut file: &File, limit: u64, take: &mut dyn FnMut(Submitted) -> Result<()>) -> Result<bool> {
    file.rewind()?;
    let (since_document, mut refusal) = (Cell::new(0), None);
    let most = limit.saturating_add(ENVELOPE_BYTES);
    let reader = BufReader::new(Metered { file, since_document: &since_document, most });
    let mut each = |json: &str| {
        since_document.set(0);
        let members = Members::parse(json.as_bytes());
        refusal = members.and_then(|members| take(Submitted::new(&members, None, None, limit)?)).err();
        refusal.is_none()
    };
    let mut deserializer = serde_json::Deserializer::from_reader(reader);
    let parsed = deserializer.deserialize_map(Envelope(&mut each));
    match (parsed.and_then(|new_edits| deserializer.end().map(|()| new_edits)), refusal) {
        (_, Some(refusal)) => Err(refusal),
        (Err(_), _) if since_document.get() > most => {
            Err(Refusal::document_too_large("one of the documents"))
        }
        (Err(error), _) if error.is_io() => Err(Refusal::internal(error)),
        (parsed, _) => Ok(parsed?),
    }
}

/// Stops the parser before an oversized document is all in memory.
struct Metered<'a> {
    file: &'a File,
    since_document: &'a Cell<u64>,
    most: u64,
}

impl Read for Metered<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let length = self.file.read(buffer)?;
        self.since_document.update(|bytes| bytes + length as u64);
        if self.since_document.get() > self.most {
            Err(io::ErrorKind::FileTooLarge.into())
        } else {
            Ok(length)
        }
    }
}

/// Visits the request's object. The function takes each document's JSON, and tells whether to go on.
struct Envelope<'a>(&'a mut dyn FnMut(&str) -> bool);
/// Visits its `docs`.
struct Documents<'a>(&'a mut dyn FnMut(&str) -> bool);

impl<'de> Visitor<'de> for Envelope<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<bool, A::Error> {
        let (mut docs, mut new_edits) = (None, true);
        while let Some(key) = map.next_key::<String>()? {
            match key.as_str() {
                "docs" => docs = Some(map.next_value_seed(Documents(self.0))?),
                "new_edits" => new_edits = map.next_value()?,
                _ => drop(map.next_value::<IgnoredAny>()?),
            }
        }
        docs.map(|()| new_edits).ok_or_else(|| Error::missing_field("docs"))
    }
}

impl<'de> DeserializeSeed<'de> for Documents<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_seq(self)
    }
}

impl<'de> Visitor<'de> for Documents<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut docs: A) -> Result<(), A::Error> {
        while let Some(doc) = docs.next_element::<Box<RawValue>>()? {
            if !self.0(doc.get()) {
                return Err(Error::custom("refused"));
            }
        }
        Ok(())
    }
}
