//! `_find`, with which the plug-in looks for chunks that an old release stored under the wrong id.

use std::cmp::Ordering;
use std::sync::Arc;

use datastructure::Fields;
use local_store::Database;
use serde::Deserialize;
use serde_json::Value;

use super::listing::Window;
use crate::app::App;
use crate::catalogue::Db;
use crate::document::{DESIGN_PREFIX, Extras, Revision};
use crate::http::reply::{self, Page, Reply};
use crate::http::request::Request;
use crate::http::{Refusal, Result};
use crate::selector::Selector;

/// The same default as CouchDB's.
const DEFAULT_LIMIT: u64 = 25;

#[derive(Deserialize)]
struct FindRequest {
    selector: Value,
    limit: Option<u64>,
    skip: Option<u64>,
    #[serde(flatten)]
    other: Fields,
}

pub async fn find(app: &Arc<App>, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let find: FindRequest = request.json(app).await?;
    if let Some(option) = find.other.keys().next() {
        return Err(Refusal::not_implemented(format!("`{option}` in `_find`")));
    }
    let selector = Selector::parse(&find.selector)?;
    let mut window = Window { skip: find.skip.unwrap_or(0), limit: find.limit.unwrap_or(DEFAULT_LIMIT) };
    let mut start = selector.id_bound(Ordering::Less).unwrap_or_default().to_owned();
    let fill = move |database: &Database, page: &mut Page| {
        let end = selector.id_bound(Ordering::Greater);
        for document in database.documents(&start) {
            let (id, stored) = document?;
            if window.limit == 0 || end.is_some_and(|end| id.as_str() > end) {
                break;
            }
            if page.is_full() {
                start = id.to_string();
                return Ok(false);
            }
            if let Some(winner) = stored.tree.live_leaves().first()
                && !id.as_str().starts_with(DESIGN_PREFIX)
                && selector.matches(database, &id, winner)?
                && window.admit()
                && let Some(winner) = Revision::read(database, &id, &stored.tree, winner)?
            {
                winner.write(Extras::default(), page.row());
            }
        }
        Ok(true)
    };
    reply::paged(app, db, r#"{"docs":["#, "]}\n", fill).await
}
