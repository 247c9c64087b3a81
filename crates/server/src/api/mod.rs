//! CouchDB's endpoints.

mod bulk_docs;
mod changes;
mod edit;
mod fetch;
mod find;
mod info;
mod listing;
mod local;
pub mod rights;
pub mod session;

use std::sync::Arc;

use datastructure::DocId;
use hyper::StatusCode;
use serde_json::json;

use crate::app::App;
use crate::catalogue::Db;
use crate::http::gate::User;
use crate::http::reply::{self, Reply};
use crate::http::request::Request;
use crate::http::{Refusal, Result};

/// Answers an authenticated request.
pub async fn route(app: &Arc<App>, user: &User, request: Request) -> Result<Reply> {
    let (method, path) = (request.method.clone(), request.path.clone());
    let path: Vec<_> = path.iter().map(String::as_str).collect();
    // hyper leaves out the body of an answer to `HEAD`.
    let method = if method == "HEAD" { "GET" } else { method.as_str() };
    match (method, &path[..]) {
        ("GET", []) => Ok(info::welcome()),
        ("GET", ["_up"]) => Ok(reply::json(StatusCode::OK, &json!({ "status": "ok" }))),
        ("GET", ["_all_dbs"]) => Ok(reply::json(StatusCode::OK, &json!(app.catalogue.names()))),
        ("GET", ["_session"]) => Ok(session::describe(app, user)),
        ("DELETE", ["_session"]) => Ok(session::log_out()),
        ("GET", ["_node", "_local", "_config", keys @ ..]) => info::configuration(app, keys),
        (_, [first, ..]) if first.starts_with('_') => Err(not_implemented(&request)),
        ("PUT", [name]) => {
            let (owner, name) = (app.clone(), name.to_string());
            app.writers.run(move || owner.catalogue.create(&name)).await.map(|()| ok(StatusCode::CREATED))
        }
        ("DELETE", [_]) if request.query.text("rev").is_some() => Err(Refusal::bad_request(
            "This would delete the database, and not a document: the id is missing.",
        )),
        ("DELETE", [name]) => {
            let (owner, name) = (app.clone(), name.to_string());
            app.writers.run(move || owner.catalogue.delete(&name)).await?;
            app.compact_if_due();
            Ok(ok(StatusCode::OK))
        }
        (_, [name, rest @ ..]) => route_in(app, app.catalogue.get(name)?, method, rest, request).await,
        _ => Err(not_implemented(&request)),
    }
}

async fn route_in(
    app: &Arc<App>,
    db: Arc<Db>,
    method: &str,
    path: &[&str],
    request: Request,
) -> Result<Reply> {
    let id = match (method, path) {
        ("GET", []) => return info::database(app, db).await,
        ("POST", []) => return edit::put(app, db, None, request).await,
        ("GET" | "POST", ["_changes"]) => return changes::feed(app, db, request).await,
        ("GET" | "POST", ["_all_docs"]) => return listing::all_docs(app, db, request).await,
        ("GET" | "POST", ["_local_docs"]) => return listing::local_docs(app, db, request).await,
        ("POST", ["_bulk_docs"]) => return bulk_docs::write(app, db, request).await,
        ("POST", ["_bulk_get"]) => return fetch::bulk_get(app, db, request).await,
        ("POST", ["_revs_diff"]) => return fetch::revs_diff(app, db, request).await,
        ("POST", ["_find"]) => return find::find(app, db, request).await,
        ("GET", ["_security"]) => return info::security(app, db).await,
        ("PUT", ["_security"]) => return info::set_security(app, db, request).await,
        ("GET", ["_revs_limit"]) => {
            return Ok(reply::json(StatusCode::OK, &datastructure::limits::REVISIONS.into()));
        }
        ("POST", ["_ensure_full_commit"]) => return Ok(info::committed(&db)),
        ("POST", ["_compact"]) => {
            request.require_json()?;
            let owner = app.clone();
            app.writers.run(move || owner.catalogue.dismiss_gaps()).await?;
            app.compact();
            return Ok(ok(StatusCode::ACCEPTED));
        }
        (_, ["_purge" | "_revs_limit" | "_index" | "_design_docs" | "_shards"]) => {
            return Err(not_implemented(&request));
        }
        ("GET" | "PUT" | "DELETE", [_] | ["_local" | "_design", _]) => DocId::new(path.join("/")),
        _ => return Err(not_implemented(&request)),
    };
    match method {
        "GET" => fetch::document(app, db, id, request).await,
        "PUT" => edit::put(app, db, Some(id), request).await,
        _ => edit::delete(app, db, id, request).await,
    }
}

fn ok(status: StatusCode) -> Reply {
    reply::json(status, &json!({ "ok": true }))
}

fn not_implemented(request: &Request) -> Refusal {
    Refusal::not_implemented(format!("{} /{}", request.method, request.path.join("/")))
}
