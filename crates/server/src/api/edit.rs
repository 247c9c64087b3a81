//! Writing documents: ordinary edits, which can conflict, and replicated revisions, which cannot.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use datastructure::{DocId, Document, History, RevTree};
use hyper::StatusCode;
use hyper::header::IF_MATCH;
use local_store::{Body, Database};
use ring::digest;
use serde_json::json;

use super::local;
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{LOCAL_PREFIX, SentRev, Submitted};
use crate::http::reply::{self, Reply};
use crate::http::request::Request;
use crate::http::{Refusal, Result};
use crate::members::Members;

/// Room for a document's id and ancestry, beyond the limit on its body.
pub const ENVELOPE_BYTES: u64 = 64 << 10;

/// What became of one document: its new revision, or `None` for a conflict.
pub struct Outcome {
    pub id: DocId,
    pub rev: Option<String>,
}

/// `PUT /db/id`, or `POST /db`.
pub async fn put(app: &Arc<App>, db: Arc<Db>, id: Option<DocId>, mut request: Request) -> Result<Reply> {
    if id.is_none() {
        request.require_json()?;
    }
    let (new_edits, rev) = (request.query.json("new_edits")?.unwrap_or(true), named_rev(&request));
    let (owner, limit) = (app.clone(), app.limits.document_bytes);
    let upload = app.uploads.receive(&mut request, limit.saturating_add(ENVELOPE_BYTES)).await?;
    let write = app.writers.run(move || {
        let id = id.as_ref().map(DocId::as_str);
        let doc = Submitted::new(&Members::parse(&upload.into_bytes()?)?, id, rev, limit)?;
        let status = if doc.tombstone && id.is_some() { StatusCode::OK } else { StatusCode::CREATED };
        acknowledge(status, commit(&owner, &db, vec![doc], new_edits)?)
    });
    write.await
}

pub async fn delete(app: &Arc<App>, db: Arc<Db>, id: DocId, request: Request) -> Result<Reply> {
    let doc = Submitted::new(&Members::default(), Some(id.as_str()), named_rev(&request), u64::MAX)?;
    let owner = app.clone();
    let write = app.writers.run(move || {
        db.read(|database| {
            if id.as_str().starts_with(LOCAL_PREFIX) {
                return database.local(id.as_str())?.map(drop).ok_or_else(Refusal::missing);
            }
            let tree = database.get(&id)?.ok_or_else(Refusal::missing)?.tree;
            if tree.live_leaves().is_empty() { Err(Refusal::not_found("deleted")) } else { Ok(()) }
        })?;
        commit(&owner, &db, vec![Submitted { tombstone: true, ..doc }], true)
    });
    acknowledge(StatusCode::OK, write.await?)
}

fn named_rev(request: &Request) -> Option<String> {
    let rev = request.query.text("rev").unwrap_or(request.header(IF_MATCH).trim_matches('"'));
    (!rev.is_empty()).then(|| rev.to_owned())
}

fn acknowledge(status: StatusCode, mut outcomes: Vec<Outcome>) -> Result<Reply> {
    match outcomes.pop() {
        Some(Outcome { id, rev: Some(rev) }) => {
            Ok(reply::json(status, &json!({ "ok": true, "id": id, "rev": rev })))
        }
        _ => Err(Refusal::conflict()),
    }
}

/// Writes documents durably, and tells what became of each. It blocks.
pub fn commit(app: &App, db: &Arc<Db>, docs: Vec<Submitted>, new_edits: bool) -> Result<Vec<Outcome>> {
    let outcomes = db.write(|database| {
        let _editing = new_edits.then(|| db.editing.lock());
        apply(database, docs, new_edits)
    })?;
    app.compact_if_due();
    Ok(outcomes)
}

fn apply(database: &Database, docs: Vec<Submitted>, new_edits: bool) -> Result<Vec<Outcome>> {
    let (mut outcomes, mut accepted, mut trees) = (Vec::new(), Vec::new(), HashMap::new());
    let mut locals = Vec::new();
    for doc in docs {
        let history = match &doc.revision {
            SentRev::Local(sent) => {
                let (rev, record) = local::revise(&doc, *sent);
                outcomes.push(Outcome { rev: Some(rev), id: doc.id.clone() });
                locals.push((doc.id, record));
                continue;
            }
            SentRev::Ordinary(history) if !new_edits => Some(history.clone().ok_or_else(no_revision)?),
            SentRev::Ordinary(parent) => {
                let tree = match trees.entry(doc.id.clone()) {
                    Entry::Occupied(known) => known.into_mut(),
                    Entry::Vacant(slot) => slot.insert(database.get(&doc.id)?.unwrap_or_default().tree),
                };
                successor(tree, parent.as_ref(), &doc).inspect(|history| {
                    tree.insert(history, doc.tombstone, None);
                })
            }
        };
        let Submitted { id, tombstone, body, .. } = doc;
        outcomes
            .push(Outcome { id: id.clone(), rev: history.as_ref().map(|history| history.rev().to_string()) });
        accepted.extend(history.map(|history| Document { id, history, tombstone, body }));
    }
    database.put(&accepted)?;
    // `_local` documents go last, since one may be a checkpoint that covers the other documents.
    locals.iter().try_for_each(|(id, record)| database.set_local(id.as_str(), record.as_deref()))?;
    Ok(outcomes)
}

pub fn no_revision() -> Refusal {
    Refusal::bad_request("With `new_edits: false`, a document needs `_rev` or `_revisions`.")
}

/// The revision that an ordinary edit makes, unless it conflicts.
fn successor(tree: &RevTree<Body>, named: Option<&History>, doc: &Submitted) -> Option<History> {
    let leaves = tree.leaves();
    let parent = match (leaves.first(), named) {
        // For an unknown document, accept the parent that it names, as CouchDB mostly does.
        (None, named) => named.cloned(),
        // A deleted document is created again without naming a revision, and continues from its tombstone.
        (Some(winner), None) if winner.tombstone && !doc.tombstone => Some(winner.rev.clone().into()),
        (Some(winner), Some(named))
            if !winner.tombstone && leaves.iter().any(|leaf| leaf.rev == *named.rev()) =>
        {
            Some(named.rev().clone().into())
        }
        _ => return None,
    };
    let mut hash = digest::Context::new(&digest::SHA256);
    hash.update(parent.as_ref().map_or("", |parent| parent.rev().hash()).as_bytes());
    hash.update(&[doc.tombstone.into()]);
    hash.update(&doc.body);
    let digest = *hash.finish().as_ref().first_chunk()?;
    Some(History::after(parent.as_ref(), digest))
}
