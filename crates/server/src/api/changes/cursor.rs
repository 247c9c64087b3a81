//! A feed's position, and its rows.

use std::collections::HashSet;
use std::sync::Arc;

use datastructure::{DocId, Fields};
use hyper::Method;
use local_store::{Database, StoreError, Stored};
use serde_json::Value;

use super::Kind;
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{Extras, write_winner};
use crate::http::reply::Page;
use crate::http::request::Request;
use crate::http::{Refusal, Result};
use crate::selector::Selector;

/// As in CouchDB, a filter of this many ids looks them up, and a longer one reads the whole feed.
const LOOKED_UP_IDS: usize = 1_000;

type Changes<'a> = Box<dyn Iterator<Item = Result<(DocId, Stored), StoreError>> + 'a>;

/// A cursor also reads the changes made after it began. A document that changes meanwhile may therefore be listed
/// twice, but is never left out.
pub struct Cursor {
    pub is_caught_up: bool,
    db: Arc<Db>,
    kind: Kind,
    position: u64,
    /// The latest change when the feed began.
    began: u64,
    /// Documents looked at, listed or not.
    passed: u64,
    pending: u64,
    rows: u64,
    limit: u64,
    filter: Filter,
    all_leaves: bool,
    include_docs: bool,
    extras: Extras,
    page: Page,
}

enum Filter {
    None,
    Ids(HashSet<DocId>),
    Selector(Selector),
}

impl Cursor {
    pub(super) async fn new(app: &App, db: &Arc<Db>, kind: Kind, request: &mut Request) -> Result<Self> {
        let filter = Filter::new(app, request).await?;
        let query = &request.query;
        query.refuse("descending")?;
        let began = app.read(db, |database| Ok(database.counts().seq)).await?;
        let mut page = Page::default();
        page.text(if kind == Kind::Continuous { "" } else { "{\"results\":[\n" });
        Ok(Self {
            is_caught_up: false,
            db: db.clone(),
            kind,
            position: db.identity.position(query.text("since").unwrap_or("0"), began)?,
            began,
            passed: 0,
            pending: 0,
            rows: 0,
            limit: query.json("limit")?.unwrap_or(u64::MAX),
            filter,
            all_leaves: query.text("style") == Some("all_docs"),
            include_docs: query.flag("include_docs")?,
            extras: Extras { conflicts: query.flag("conflicts")?, ..Extras::default() },
            page,
        })
    }

    /// The next page of rows.
    pub fn read(&mut self, database: &Database) -> Result<Vec<u8>> {
        let counts = database.counts();
        let mut changes = self.filter.candidates(database, self.position, counts.seq)?;
        while self.rows < self.limit && !self.page.is_full() {
            let Some((id, stored)) = changes.next().transpose()? else {
                self.position = counts.seq;
                break;
            };
            self.position = stored.seq;
            self.passed += 1;
            self.write_row(database, &id, &stored)?;
        }
        self.is_caught_up = self.position == counts.seq;
        // An upper bound, since counting would make paging quadratic. It is exact for a feed from the start.
        let passed = if counts.seq == self.began { self.passed } else { 0 };
        self.pending =
            (counts.seq - self.position).min((counts.live + counts.deleted).saturating_sub(passed));
        Ok(self.page.take())
    }

    pub fn is_done(&self) -> bool {
        self.rows >= self.limit
            || self.is_caught_up
                && (self.kind == Kind::Normal || self.kind == Kind::Longpoll && self.rows > 0)
    }

    pub fn terminator(&self) -> Vec<u8> {
        let open = if self.kind == Kind::Continuous { "{" } else { "\n],\n" };
        let (last_seq, pending) = (self.db.identity.token(self.position), self.pending);
        format!("{open}\"last_seq\":\"{last_seq}\",\"pending\":{pending}}}\n").into()
    }

    fn write_row(&mut self, database: &Database, id: &DocId, Stored { seq, tree }: &Stored) -> Result<()> {
        let leaves = tree.leaves();
        let mut listed = Vec::new();
        for leaf in leaves.iter().take(if self.all_leaves { usize::MAX } else { 1 }) {
            let matches = match &self.filter {
                Filter::None => true,
                Filter::Ids(ids) => ids.contains(id),
                Filter::Selector(selector) => match selector.matches(database, id, leaf) {
                    // A damaged document is listed, so that a client that fetches it learns of the damage.
                    Err(refusal) if refusal.is_damage() => true,
                    matches => matches?,
                },
            };
            listed.extend(matches.then_some(&leaf.rev));
        }
        if listed.is_empty() {
            return Ok(());
        }
        self.rows += 1;
        let is_continuous = self.kind == Kind::Continuous;
        let page = if is_continuous { &mut self.page } else { self.page.row() };
        page.text(r#"{"seq":""#).text(self.db.identity.token(*seq)).text(r#"","id":"#).value(id);
        for (index, rev) in listed.iter().enumerate() {
            page.text(if index == 0 { r#","changes":[{"rev":"# } else { r#"},{"rev":"# }).value(rev);
        }
        page.text(if leaves.iter().all(|leaf| leaf.tombstone) { r#"}],"deleted":true"# } else { "}]" });
        if self.include_docs {
            write_winner(database, id, tree, self.extras, page.text(r#","doc":"#))?;
        }
        page.text(if is_continuous { "}\n" } else { "}" });
        Ok(())
    }
}

impl Filter {
    /// The changes that may match, oldest first.
    fn candidates<'a>(&self, database: &'a Database, since: u64, until: u64) -> Result<Changes<'a>> {
        match self {
            Self::Ids(ids) if ids.len() <= LOOKED_UP_IDS => {
                let mut changes = Vec::new();
                for id in ids {
                    let stored = database.get(id)?.filter(|stored| stored.seq > since && stored.seq <= until);
                    changes.extend(stored.map(|stored| (id.clone(), stored)));
                }
                changes.sort_by_key(|(_, stored)| stored.seq);
                Ok(Box::new(changes.into_iter().map(Ok)))
            }
            _ => Ok(Box::new(database.changes(since, until))),
        }
    }

    async fn new(app: &App, request: &mut Request) -> Result<Self> {
        let Some(name) = request.query.text("filter").map(str::to_owned) else { return Ok(Self::None) };
        let mut body: Fields =
            if request.method == Method::POST { request.json(app).await? } else { Fields::new() };
        match name.as_str() {
            "_selector" => Selector::parse(body.get("selector").unwrap_or(&Value::Null)).map(Self::Selector),
            "_doc_ids" => {
                let ids = body.remove("doc_ids").or(request.query.json("doc_ids")?);
                Ok(Self::Ids(serde_json::from_value(ids.unwrap_or_default())?))
            }
            _ => Err(Refusal::not_implemented("any filter but `_selector` and `_doc_ids`")),
        }
    }
}
