//! `_all_docs` and `_local_docs`: documents in the byte order of their ids, or by a list of keys.

use std::sync::Arc;

use datastructure::{DocId, Fields};
use hyper::Method;
use local_store::{Database, Stored};
use serde_json::{Value, json};

use super::local::Local;
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{Extras, LOCAL_PREFIX, write_winner};
use crate::http::reply::{self, Page, Reply};
use crate::http::request::Request;
use crate::http::{Refusal, Result};

pub async fn all_docs(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let mut listing = Listing::new(app, &mut request).await?;
    let counts = app.read(&db, |database| Ok(database.counts())).await?;
    let update_seq = request.query.flag("update_seq")?.then(|| db.identity.token(counts.seq));
    let update_seq = update_seq.map(|token| format!(r#""update_seq":"{token}","#)).unwrap_or_default();
    // Counting the rows before a range would make paging through a database quadratic.
    let open = format!(r#"{{"total_rows":{},"offset":null,{update_seq}"rows":["#, counts.live);
    let fill = move |database: &Database, page: &mut Page| match listing.keys.take() {
        Some(keys) => listing.fill_by_keys(keys, database, page),
        None => listing.fill_by_range(database, page),
    };
    reply::paged(app, db, &open, "]}\n", fill).await
}

pub async fn local_docs(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let mut listing = Listing::new(app, &mut request).await?;
    if listing.keys.is_some() {
        return Err(Refusal::not_implemented("`keys` in `_local_docs`"));
    }
    let fill = move |database: &Database, page: &mut Page| listing.fill_with_locals(database, page);
    reply::paged(app, db, r#"{"total_rows":null,"offset":null,"rows":["#, "]}\n", fill).await
}

/// What is left to list.
struct Listing {
    keys: Option<std::vec::IntoIter<Value>>,
    start: String,
    end: Option<String>,
    inclusive_end: bool,
    window: Window,
    include_docs: bool,
    extras: Extras,
}

/// `skip` and `limit`, counting down.
pub struct Window {
    pub skip: u64,
    pub limit: u64,
}

impl Window {
    /// Whether the next row is listed.
    pub fn admit(&mut self) -> bool {
        let is_listed = self.skip == 0;
        let count = if is_listed { &mut self.limit } else { &mut self.skip };
        *count = count.saturating_sub(1);
        is_listed
    }
}

impl Listing {
    async fn new(app: &App, request: &mut Request) -> Result<Self> {
        if request.method == Method::POST {
            let members: Fields = request.json(app).await?;
            request.query.extend(members);
        }
        let query = &request.query;
        query.refuse("descending")?;
        let key =
            |names: [&str; 3]| names.into_iter().find_map(|name| query.json(name).transpose()).transpose();
        Ok(Self {
            keys: query.json::<Vec<_>>("keys")?.map(Vec::into_iter),
            start: key(["key", "startkey", "start_key"])?.unwrap_or_default(),
            end: key(["key", "endkey", "end_key"])?,
            inclusive_end: query.json("inclusive_end")?.unwrap_or(true),
            window: Window {
                skip: query.json("skip")?.unwrap_or(0),
                limit: query.json("limit")?.unwrap_or(u64::MAX),
            },
            include_docs: query.flag("include_docs")?,
            extras: Extras { conflicts: query.flag("conflicts")?, ..Extras::default() },
        })
    }

    fn ends_before(&self, id: &str) -> bool {
        self.window.limit == 0
            || self.end.as_deref().is_some_and(|end| id > end || id == end && !self.inclusive_end)
    }

    fn fill_by_range(&mut self, database: &Database, page: &mut Page) -> Result<bool> {
        for document in database.documents(&self.start) {
            let (id, stored) = document?;
            if self.ends_before(id.as_str()) {
                break;
            }
            if page.is_full() {
                self.start = id.to_string();
                return Ok(false);
            }
            if !stored.tree.live_leaves().is_empty() && self.window.admit() {
                self.write_row(database, &id, &stored, page)?;
            }
        }
        Ok(true)
    }

    fn fill_by_keys(
        &mut self,
        mut keys: std::vec::IntoIter<Value>,
        database: &Database,
        page: &mut Page,
    ) -> Result<bool> {
        while !page.is_full() {
            let Some(key) = keys.next().filter(|_| self.window.limit > 0) else { return Ok(true) };
            if self.window.admit() {
                let id = key.as_str().map(DocId::new);
                match id.as_ref().map(|id| database.get(id)).transpose()?.flatten().zip(id) {
                    Some((stored, id)) => self.write_row(database, &id, &stored, page)?,
                    None => drop(page.row().value(&json!({ "key": key, "error": "not_found" }))),
                }
            }
        }
        self.keys = Some(keys);
        Ok(false)
    }

    fn fill_with_locals(&mut self, database: &Database, page: &mut Page) -> Result<bool> {
        for local in database.locals(LOCAL_PREFIX) {
            let (id, record) = local?;
            if self.ends_before(&id) {
                break;
            } else if id < self.start {
                continue;
            } else if page.is_full() {
                self.start = id;
                return Ok(false);
            } else if self.window.admit() {
                let local = Local::parse(&record)?;
                open_row(page, &id).value(&local.rev).text("}");
                if self.include_docs {
                    local.write(&id, page.text(r#","doc":"#));
                }
                page.text("}");
            }
        }
        Ok(true)
    }

    fn write_row(
        &self,
        database: &Database,
        id: &DocId,
        Stored { tree, .. }: &Stored,
        page: &mut Page,
    ) -> Result<()> {
        let Some(winner) = tree.winner() else { return Ok(()) };
        open_row(page, id.as_str()).value(&winner.rev).text(if winner.tombstone {
            r#","deleted":true}"#
        } else {
            "}"
        });
        if self.include_docs && winner.tombstone {
            page.text(r#","doc":null"#);
        } else if self.include_docs {
            write_winner(database, id, tree, self.extras, page.text(r#","doc":"#))?;
        }
        page.text("}");
        Ok(())
    }
}

fn open_row<'a>(page: &'a mut Page, id: &str) -> &'a mut Page {
    page.row().text(r#"{"id":"#).value(&id).text(r#","key":"#).value(&id).text(r#","value":{"rev":"#)
}
