//! What the server and a database say about themselves.

use std::sync::Arc;

use datastructure::Fields;
use hyper::StatusCode;
use serde_json::{Value, json};

use crate::app::App;
use crate::catalogue::Db;
use crate::http::refusal::CHALLENGE;
use crate::http::reply::{self, Reply};
use crate::http::request::Request;
use crate::http::{COUCHDB_VERSION, Refusal, Result, cors};

/// The store's local record for `_security`.
const SECURITY: &str = "security";
const SECURITY_BYTES: usize = 64 << 10;

/// It has no `uuid`, so PouchDB names its checkpoints after the database's URL.
pub fn welcome() -> Reply {
    let vendor = json!({ "name": "livesync", "version": env!("CARGO_PKG_VERSION") });
    let welcome =
        json!({ "couchdb": "Welcome", "version": COUCHDB_VERSION, "features": [], "vendor": vendor });
    reply::json(StatusCode::OK, &welcome)
}

/// The settings that the plug-in's configuration check reads, under CouchDB's names.
pub fn configuration(app: &App, keys: &[&str]) -> Result<Reply> {
    let configuration = json!({
        "admins": { app.gate.user(): "-hashed-" },
        "chttpd": {
            "require_valid_user": "true",
            "enable_cors": "true",
            "max_http_request_size": app.limits.request_bytes.to_string(),
        },
        "chttpd_auth": { "require_valid_user": "true" },
        "httpd": { "WWW-Authenticate": CHALLENGE, "enable_cors": "true" },
        "couchdb": { "max_document_size": app.limits.document_bytes.to_string() },
        "cors": { "credentials": "true", "origins": cors::ORIGINS.join(",") },
    });
    let value = keys.iter().try_fold(&configuration, |section, key| section.get(key));
    Ok(reply::json(StatusCode::OK, value.ok_or_else(|| Refusal::not_found("unknown_config_value"))?))
}

pub async fn database(app: &App, db: Arc<Db>) -> Result<Reply> {
    // Read first, so that the sizes beside `false` are those after the compaction.
    let is_compacting = app.catalogue.is_compacting();
    let (counts, file_bytes) =
        app.read(&db, |database| Ok((database.counts(), database.log_bytes()))).await?;
    let info = json!({
        "db_name": db.name,
        "doc_count": counts.live,
        "doc_del_count": counts.deleted,
        "update_seq": db.identity.token(counts.seq),
        "purge_seq": db.identity.token(0),
        "sizes": { "file": file_bytes, "active": counts.leaf_bytes, "external": counts.leaf_bytes },
        "compact_running": is_compacting,
        "instance_start_time": db.identity.created.to_string(),
        "cluster": { "q": 1, "n": 1, "w": 1, "r": 1 },
        "props": {},
    });
    Ok(reply::json(StatusCode::OK, &info))
}

/// Every acknowledged write is already durable.
pub fn committed(db: &Db) -> Reply {
    reply::json(
        StatusCode::CREATED,
        &json!({ "ok": true, "instance_start_time": db.identity.created.to_string() }),
    )
}

pub async fn security(app: &App, db: Arc<Db>) -> Result<Reply> {
    let admins_only = || json!({ "members": { "roles": ["_admin"] }, "admins": { "roles": ["_admin"] } });
    let stored = app.read(&db, |database| Ok(database.local(SECURITY)?)).await?;
    Ok(reply::whole(StatusCode::OK, stored.unwrap_or_else(|| admins_only().to_string().into())))
}

/// `_security` is stored and returned, but grants nothing: an account names its own databases.
pub async fn set_security(app: &App, db: Arc<Db>, mut request: Request) -> Result<Reply> {
    let security = Value::from(request.json::<Fields>(app).await?).to_string();
    if security.len() > SECURITY_BYTES {
        return Err(Refusal::too_large(SECURITY_BYTES as u64));
    }
    app.writers
        .run(move || db.write(|database| Ok(database.set_local(SECURITY, Some(security.as_bytes()))?)))
        .await?;
    Ok(super::ok(StatusCode::OK))
}
