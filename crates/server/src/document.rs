//! Converting between a client's JSON and a stored revision.
//!
//! A stored body is a JSON object of the members that do not begin with `_`, each value as it was sent.

use std::borrow::Cow;

use datastructure::{DocId, History, Node, Rev, RevTree};
use hyper::StatusCode;
use local_store::{Body, Database};
use serde::Serialize;
use serde_json::json;

use crate::admin::random_hex;
use crate::http::reply::Page;
use crate::http::{Refusal, Result};
use crate::members::Members;

pub const LOCAL_PREFIX: &str = "_local/";
pub const DESIGN_PREFIX: &str = "_design/";
/// Ids and `_local` documents are stored in the index, which is made for small entries.
const ID_BYTES: usize = 8 << 10;
const LOCAL_BYTES: u64 = 1 << 20;

/// A document that a client wants written.
pub struct Submitted {
    pub id: DocId,
    pub revision: SentRev,
    pub tombstone: bool,
    pub body: Vec<u8>,
}

/// What a submitted document says of its revision.
pub enum SentRev {
    /// The revision itself in a replicated write, and its parent in an ordinary edit.
    Ordinary(Option<History>),
    /// The n of a `_local` document's `0-n`.
    Local(u64),
}

impl Submitted {
    /// `id` and `rev` are those in the URL, if any.
    pub fn new(members: &Members, id: Option<&str>, mut rev: Option<String>, limit: u64) -> Result<Self> {
        let (mut own_id, mut revisions, mut tombstone) = (None::<String>, None, false);
        let mut body =
            Vec::with_capacity(members.0.iter().map(|(key, value)| key.len() + value.len() + 5).sum());
        body.push(b'{');
        for &(ref key, value) in &members.0 {
            match key.as_str() {
                "_id" => {
                    own_id = Some(serde_json::from_str(value).map_err(|_| illegal_id("An id must be text."))?)
                }
                "_rev" => {
                    let own = serde_json::from_str(value).map_err(|_| invalid_rev())?;
                    if rev.replace(own).is_some_and(|in_url| Some(in_url) != rev) {
                        return Err(Refusal::bad_request("The body and the URL name different revisions."));
                    }
                }
                "_revisions" => revisions = Some(value),
                "_deleted" => tombstone = serde_json::from_str(value).map_err(|_| bad_member(key))?,
                "_conflicts" | "_deleted_conflicts" | "_revs_info" | "_local_seq" => {}
                "_attachments" if value == "{}" => {}
                "_attachments" => return Err(Refusal::not_implemented("attachments")),
                special if special.starts_with('_') => return Err(bad_member(special)),
                _ => push_member(&mut body, key, value)?,
            }
        }
        body.push(b'}');

        let id = match id.or(own_id.as_deref()) {
            Some(id) => checked_id(id)?,
            None => DocId::new(random_hex()?),
        };
        let is_local = id.as_str().starts_with(LOCAL_PREFIX);
        if body.len() as u64 > if is_local { limit.min(LOCAL_BYTES) } else { limit } {
            return Err(Refusal::document_too_large(id));
        }
        let revision = match (revisions, rev) {
            (_, rev) if is_local => {
                let number = rev.map_or(Some(0), |rev| rev.strip_prefix("0-")?.parse().ok());
                SentRev::Local(number.ok_or_else(invalid_rev)?)
            }
            (Some(revisions), _) => SentRev::Ordinary(Some(parse_history(revisions)?)),
            (None, rev) => SentRev::Ordinary(rev.as_deref().map(parse_rev).transpose()?.map(History::from)),
        };
        Ok(Self { id, revision, tombstone, body })
    }
}

fn push_member(body: &mut Vec<u8>, key: &str, value: &str) -> Result<()> {
    if body.len() > 1 {
        body.push(b',');
    }
    serde_json::to_writer(&mut *body, key)?;
    body.push(b':');
    if value.starts_with(['[', '{']) {
        // A line end can only stand between tokens, and it would split a row of a continuous feed.
        body.extend(value.bytes().filter(|byte| !matches!(byte, b'\n' | b'\r')));
    } else {
        body.extend_from_slice(value.as_bytes());
    }
    Ok(())
}

fn checked_id(id: &str) -> Result<DocId> {
    let name = id.strip_prefix(LOCAL_PREFIX).or(id.strip_prefix(DESIGN_PREFIX));
    if name.unwrap_or(id).is_empty() || id.len() > ID_BYTES {
        Err(illegal_id("An id must have from 1 to 8,192 bytes."))
    } else if name.is_none() && id.starts_with('_') {
        Err(illegal_id("Only _local/ and _design/ ids may start with an underscore."))
    } else {
        Ok(DocId::new(id))
    }
}

pub fn parse_rev(text: &str) -> Result<Rev> {
    let rev: Rev = text.parse().map_err(|_| invalid_rev())?;
    match canonical(rev.hash())? {
        Cow::Borrowed(_) => Ok(rev),
        Cow::Owned(hash) => parse_rev(&format!("{}-{hash}", rev.generation())),
    }
}

fn parse_history(revisions: &str) -> Result<History> {
    let invalid = |_| Refusal::new(StatusCode::BAD_REQUEST, "doc_validation", "`_revisions` is malformed.");
    let history: History = serde_json::from_str(revisions).map_err(invalid)?;
    if history.revs().all(|rev| matches!(canonical(rev.hash()), Ok(Cow::Borrowed(_)))) {
        return Ok(history);
    }
    let ids =
        history.revs().map(|rev| canonical(rev.hash()).map(String::from)).collect::<Result<Vec<_>>>()?;
    serde_json::from_value(json!({ "start": history.rev().generation(), "ids": ids })).map_err(invalid)
}

/// CouchDB reads a hash of 32 characters as hexadecimal, and so returns it in lower case.
fn canonical(hash: &str) -> Result<Cow<'_, str>> {
    if hash.len() != 32 || hash.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f')) {
        Ok(hash.into())
    } else if hash.bytes().all(|byte| byte.is_ascii_hexdigit()) {
        Ok(hash.to_ascii_lowercase().into())
    } else {
        Err(invalid_rev())
    }
}

fn invalid_rev() -> Refusal {
    Refusal::bad_request("Invalid rev format")
}

fn illegal_id(reason: &'static str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "illegal_docid", reason)
}

fn bad_member(key: &str) -> Refusal {
    Refusal::new(StatusCode::BAD_REQUEST, "doc_validation", format!("Bad special document member: {key}"))
}

/// Which facts about the revision tree to add to a document.
#[derive(Clone, Copy, Default)]
pub struct Extras {
    pub revs: bool,
    pub revs_info: bool,
    pub conflicts: bool,
    pub deleted_conflicts: bool,
}

/// A revision whose body has been read.
pub struct Revision<'a> {
    pub id: &'a DocId,
    pub node: &'a Node<Body>,
    pub body: Vec<u8>,
    tree: &'a RevTree<Body>,
}

impl<'a> Revision<'a> {
    /// `None` if its body was never held, or has been compacted away.
    pub fn read(
        database: &Database,
        id: &'a DocId,
        tree: &'a RevTree<Body>,
        node: &'a Node<Body>,
    ) -> Result<Option<Self>> {
        Ok(database.body(id, node)?.map(|body| Self { id, node, body, tree }))
    }

    pub fn write(&self, extras: Extras, page: &mut Page) {
        let Self { id, node, body, tree } = self;
        open_document(page, id.as_str(), &node.rev);
        if node.tombstone {
            page.text(r#","_deleted":true"#);
        }
        if extras.revs {
            page.text(r#","_revisions":"#).value(&tree.history(&node.rev));
        }
        if extras.revs_info {
            let info = tree.lineage(&node.rev).map(|node| {
                let held = if node.tombstone { "deleted" } else { "available" };
                json!({ "rev": node.rev, "status": node.body.map_or("missing", |_| held) })
            });
            page.text(r#","_revs_info":"#).value(&info.collect::<Vec<_>>());
        }
        let lists =
            [(extras.conflicts, false, "_conflicts"), (extras.deleted_conflicts, true, "_deleted_conflicts")];
        for (_, tombstone, name) in lists.into_iter().filter(|(is_wanted, ..)| *is_wanted) {
            let others =
                tree.leaves().into_iter().filter(|leaf| leaf.tombstone == tombstone && leaf.rev != node.rev);
            let others: Vec<_> = others.map(|leaf| &leaf.rev).collect();
            if !others.is_empty() {
                page.text(",").value(&name).text(":").value(&others);
            }
        }
        close_document(page, body);
    }
}

/// Writes a document's winner, or `null` if its body is not held. A damaged one is `null` too, and adds `error` and
/// `reason` to the row.
pub fn write_winner(
    database: &Database,
    id: &DocId,
    tree: &RevTree<Body>,
    extras: Extras,
    page: &mut Page,
) -> Result<()> {
    match tree.winner().map_or(Ok(None), |winner| Revision::read(database, id, tree, winner)) {
        Ok(Some(winner)) => winner.write(extras, page),
        Ok(None) => drop(page.text("null")),
        Err(refusal) if refusal.is_damage() => {
            page.text(r#"null,"error":"#).value(&refusal.error).text(r#","reason":"#).value(&refusal.reason);
        }
        Err(refusal) => return Err(refusal),
    }
    Ok(())
}

pub fn open_document(page: &mut Page, id: &str, rev: &impl Serialize) {
    page.text(r#"{"_id":"#).value(&id).text(r#","_rev":"#).value(rev);
}

pub fn close_document(page: &mut Page, body: &[u8]) {
    match body {
        [b'{', members @ ..] if members != b"}" => page.text(",").text(members),
        _ => page.text("}"),
    };
}
