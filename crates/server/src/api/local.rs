//! `_local` documents, which have no history and no conflicts.
//!
//! The store holds each under its whole id: eight bytes for the n of its revision `0-n`, then its body.

use local_store::StoreError;

use crate::document::{Submitted, close_document, open_document};
use crate::http::Result;
use crate::http::reply::Page;

pub struct Local<'a> {
    pub rev: String,
    body: &'a [u8],
}

impl<'a> Local<'a> {
    pub fn parse(record: &'a [u8]) -> Result<Self> {
        let (number, body) =
            record.split_first_chunk().ok_or(StoreError::Damaged("a local document is cut short"))?;
        Ok(Self { rev: format!("0-{}", u64::from_be_bytes(*number)), body })
    }

    pub fn write(&self, id: &str, page: &mut Page) {
        open_document(page, id, &self.rev);
        close_document(page, self.body);
    }
}

/// The new revision and record. As in CouchDB, the number is the client's plus one, whatever is stored.
pub fn revise(doc: &Submitted, sent: u64) -> (String, Option<Vec<u8>>) {
    let number = if doc.tombstone { 0 } else { sent.saturating_add(1) };
    (format!("0-{number}"), (!doc.tombstone).then(|| [&number.to_be_bytes()[..], &doc.body].concat()))
}
