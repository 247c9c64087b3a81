//! Reading revisions by id: one document, `_bulk_get` and `_revs_diff`.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use datastructure::{DocId, Node, Rev, RevTree};
use hyper::StatusCode;
use hyper::header::{ACCEPT, CONTENT_TYPE, ETAG};
use local_store::{Body, Database};
use serde::Deserialize;
use serde_json::json;

use super::local::Local;
use crate::admin::random_hex;
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{Extras, LOCAL_PREFIX, Revision, parse_rev};
use crate::http::reply::{self, Page, Reply};
use crate::http::request::{Query, Request};
use crate::http::{Refusal, Result};

/// How revisions are asked for.
#[derive(Clone, Copy)]
struct ReadOptions {
    /// A named revision stands for the leaves that descend from it.
    latest: bool,
    extras: Extras,
}

impl ReadOptions {
    fn new(query: &Query) -> Result<Self> {
        let meta = query.flag("meta")?;
        let extras = Extras {
            revs: query.flag("revs")?,
            revs_info: meta || query.flag("revs_info")?,
            conflicts: meta || query.flag("conflicts")?,
            deleted_conflicts: meta || query.flag("deleted_conflicts")?,
        };
        Ok(Self { latest: query.flag("latest")?, extras })
    }

    /// What `rev` stands for, or every leaf without one.
    fn nodes<'a>(self, tree: &'a RevTree<Body>, rev: Option<&Rev>) -> Vec<&'a Node<Body>> {
        match rev {
            None => tree.leaves(),
            Some(rev) if self.latest => {
                tree.leaves().into_iter().filter(|leaf| tree.descends_from(&leaf.rev, rev)).collect()
            }
            Some(rev) => tree.get(rev).into_iter().collect(),
        }
    }
}

/// `GET /db/id`.
pub async fn document(app: &App, db: Arc<Db>, id: DocId, request: Request) -> Result<Reply> {
    let read = app.read(&db, move |database| {
        let (options, mut page) = (ReadOptions::new(&request.query)?, Page::default());
        if id.as_str().starts_with(LOCAL_PREFIX) {
            Local::parse(&database.local(id.as_str())?.ok_or_else(Refusal::missing)?)?
                .write(id.as_str(), &mut page);
            return Ok(reply::whole(StatusCode::OK, page.take()));
        }
        let tree = database.get(&id)?.unwrap_or_default().tree;
        if request.query.text("open_revs").is_some() {
            return open_revs(database, &id, &tree, options, &request);
        }
        let rev = request.query.text("rev").map(parse_rev).transpose()?;
        let node = *options.nodes(&tree, rev.as_ref()).first().ok_or_else(Refusal::missing)?;
        if node.tombstone && rev.is_none() {
            return Err(Refusal::not_found("deleted"));
        }
        Revision::read(database, &id, &tree, node)?
            .ok_or_else(Refusal::missing)?
            .write(options.extras, &mut page);
        let mut reply = reply::whole(StatusCode::OK, page.take());
        reply.headers_mut().extend(format!("\"{}\"", node.rev).try_into().map(|etag| (ETAG, etag)));
        Ok(reply)
    });
    read.await
}

fn open_revs(
    database: &Database,
    id: &DocId,
    tree: &RevTree<Body>,
    options: ReadOptions,
    request: &Request,
) -> Result<Reply> {
    let wanted = match request.query.text("open_revs") {
        Some("all") if tree.nodes().is_empty() => return Err(Refusal::missing()),
        Some("all") => tree.leaves().into_iter().map(|leaf| leaf.rev.clone()).collect(),
        _ => parse_revs(&request.query.json::<Vec<String>>("open_revs")?.unwrap_or_default())?,
    };
    // CouchDB's replicator reads only the multipart form.
    let boundary = request.header(ACCEPT).contains("multipart/").then(random_hex).transpose()?;
    let (mut page, mut listed) = (Page::default(), BTreeSet::new());
    page.text(if boundary.is_some() { "" } else { "[" });
    for rev in &wanted {
        let mut nodes = options.nodes(tree, Some(rev));
        nodes.retain(|node| node.body.is_some());
        let found = nodes.iter().filter(|node| listed.insert(&node.rev)).map(Some);
        for node in found.chain(nodes.is_empty().then_some(None)) {
            let revision = node.map(|node| Revision::read(database, id, tree, node)).transpose()?.flatten();
            match (&boundary, &revision) {
                (Some(boundary), _) => {
                    let error = if revision.is_some() { "" } else { r#"; error="true""# };
                    page.text(format!("--{boundary}\r\nContent-Type: application/json{error}\r\n\r\n"))
                }
                (None, Some(_)) => page.row().text(r#"{"ok":"#),
                (None, None) => page.row(),
            };
            match &revision {
                Some(revision) => revision.write(options.extras, &mut page),
                None => drop(page.value(&json!({ "missing": rev }))),
            }
            page.text(if boundary.is_some() { "\r\n" } else { revision.map_or("", |_| "}") });
        }
    }
    let Some(boundary) = boundary else { return Ok(reply::whole(StatusCode::OK, page.text("]\n").take())) };
    let mut reply = reply::whole(StatusCode::OK, page.text(format!("--{boundary}--")).take());
    let media_type = format!(r#"multipart/mixed; boundary="{boundary}""#);
    reply.headers_mut().insert(CONTENT_TYPE, media_type.try_into().map_err(Refusal::internal)?);
    Ok(reply)
}

#[derive(Deserialize)]
struct Wanted {
    id: DocId,
    rev: Option<String>,
}

pub async fn bulk_get(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    #[derive(Deserialize)]
    struct Bulk {
        docs: Vec<Wanted>,
    }
    let options = ReadOptions::new(&request.query)?;
    let mut docs = request.json::<Bulk>(app).await?.docs.into_iter();
    let fill = move |database: &Database, page: &mut Page| {
        while !page.is_full() {
            let Some(wanted) = docs.next() else { return Ok(true) };
            page.row().text(r#"{"id":"#).value(&wanted.id).text(r#","docs":["#);
            if let Some(Refusal { error, reason, .. }) = write_wanted(database, &wanted, options, page)? {
                let rev = wanted.rev.as_deref().unwrap_or("undefined");
                page.value(
                    &json!({ "error": { "id": wanted.id, "rev": rev, "error": error, "reason": reason } }),
                );
            }
            page.text("]}");
        }
        Ok(false)
    };
    reply::paged(app, db, r#"{"results":["#, "]}\n", fill).await
}

/// Writes each revision that was asked for, or returns why there is none.
fn write_wanted(
    database: &Database,
    wanted: &Wanted,
    options: ReadOptions,
    page: &mut Page,
) -> Result<Option<Refusal>> {
    let rev = match wanted.rev.as_deref().map(parse_rev).transpose() {
        Ok(rev) => rev,
        Err(refusal) => return Ok(Some(refusal)),
    };
    let (tree, mut is_first) = (database.get(&wanted.id)?.unwrap_or_default().tree, true);
    for node in options.nodes(&tree, rev.as_ref()) {
        let Some(read) = Revision::read(database, &wanted.id, &tree, node).transpose() else { continue };
        page.text(if std::mem::take(&mut is_first) { "" } else { "," });
        match read {
            Ok(revision) => {
                revision.write(options.extras, page.text(r#"{"ok":"#));
                page.text("}");
            }
            // It carries the revision's place in the tree, so that a client can set it aside and go on.
            Err(refusal) if refusal.is_damage() => {
                page.value(&json!({ "error": {
                    "id": wanted.id,
                    "rev": node.rev,
                    "error": refusal.error,
                    "reason": refusal.reason,
                    "revisions": tree.history(&node.rev),
                    "deleted": node.tombstone,
                } }));
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(is_first.then(Refusal::missing))
}

pub async fn revs_diff(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let offered: BTreeMap<DocId, Vec<String>> = request.json(app).await?;
    let offered = offered.into_iter().map(|(id, revs)| Ok((id, parse_revs(&revs)?)));
    let mut offered = offered.collect::<Result<Vec<_>>>()?.into_iter();
    let fill = move |database: &Database, page: &mut Page| {
        while !page.is_full() {
            let Some((id, mut missing)) = offered.next() else { return Ok(true) };
            let tree = database.get(&id)?.unwrap_or_default().tree;
            missing.retain(|rev| tree.get(rev).is_none());
            let Some(newest) = missing.iter().map(Rev::generation).max() else { continue };
            page.row().value(&id).text(r#":{"missing":"#).value(&missing);
            let leaves = tree.leaves().into_iter().map(|leaf| &leaf.rev);
            let older: Vec<_> = leaves.filter(|rev| rev.generation() < newest).collect();
            if !older.is_empty() {
                page.text(r#","possible_ancestors":"#).value(&older);
            }
            page.text("}");
        }
        Ok(false)
    };
    reply::paged(app, db, "{", "}\n", fill).await
}

fn parse_revs(texts: &[String]) -> Result<Vec<Rev>> {
    texts.iter().map(|text| parse_rev(text)).collect()
}
