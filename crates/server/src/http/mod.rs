//! What happens to every request, whatever it asks for.

pub mod cors;
pub mod gate;
mod gzip;
mod lockout;
pub mod refusal;
pub mod reply;
pub mod request;
pub mod tls;
pub mod upload;

use std::sync::Arc;

use hyper::body::Incoming;
use hyper::header::{CACHE_CONTROL, HeaderValue, SERVER, X_CONTENT_TYPE_OPTIONS};
use hyper::{Method, StatusCode};

use self::gate::User;
pub use self::refusal::{Refusal, Result};
use self::reply::Reply;
use self::request::Request;
use crate::api;
use crate::app::App;
use crate::listener::Peer;

/// The release of CouchDB whose behaviour peers may assume: from 3.4 on, a continuous feed ends at its limit.
pub const COUCHDB_VERSION: &str = "3.4.0";
/// The plug-in's configuration check reads the version from here.
const BANNER: &str = "CouchDB/3.4.0 (livesync)";

pub async fn answer(app: &Arc<App>, request: hyper::Request<Incoming>, peer: &Peer) -> Reply {
    let wants_gzip = gzip::is_wanted(&request);
    let mut reply = match cors::origin(request.headers()) {
        Ok(origin) => {
            let mut reply = admit(app, request, peer).await.unwrap_or_else(Reply::from);
            cors::allow(origin, reply.headers_mut());
            reply
        }
        Err(refusal) => refusal.into(),
    };
    let headers = [(SERVER, BANNER), (CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")];
    reply.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    if wants_gzip { gzip::compressed(app, reply) } else { reply }
}

async fn admit(app: &Arc<App>, request: hyper::Request<Incoming>, peer: &Peer) -> Result<Reply> {
    // Behind a proxy, one connection carries the requests of several accounts in turn.
    peer.member.send_if_modified(|member| member.take().is_some());
    if !peer.has_room {
        let reason = format!("The server already has its limit of {} connections.", app.limits.connections);
        return Err(Refusal::new(StatusCode::SERVICE_UNAVAILABLE, "too_many_connections", reason));
    }
    if request.method() == Method::OPTIONS {
        return Ok(cors::preflight(request.headers()));
    }
    let request = Request::new(request)?;
    if request.method == Method::POST && request.path == ["_session"] {
        return api::session::log_in(app, request, peer.address).await;
    }
    let user = app.gate.check(&request.headers, peer.address).await?;
    if let User::Member(member) = &user {
        peer.member.send_replace(Some(member.clone()));
        api::rights::check(app, member, &request)?;
    }
    api::route(app, &user, request).await
}
