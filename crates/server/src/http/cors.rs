//! Which web pages may call the server: Obsidian's own, and no others.

use hyper::header::{
    ACCESS_CONTROL_ALLOW_CREDENTIALS, ACCESS_CONTROL_ALLOW_HEADERS, ACCESS_CONTROL_ALLOW_METHODS,
    ACCESS_CONTROL_ALLOW_ORIGIN, ACCESS_CONTROL_EXPOSE_HEADERS, ACCESS_CONTROL_MAX_AGE,
    ACCESS_CONTROL_REQUEST_HEADERS, HeaderValue, ORIGIN, VARY,
};
use hyper::{HeaderMap, StatusCode};

use super::reply::{self, Reply};
use super::{Refusal, Result};

/// Obsidian on the desktop, on iOS and on Android.
pub const ORIGINS: [&str; 3] = ["app://obsidian.md", "capacitor://localhost", "http://localhost"];

/// The calling page, if there is one. Any other page is refused outright: merely hiding the answer would
/// still let it use a browser's saved login, or use up the failed logins of this address.
pub fn origin(headers: &HeaderMap) -> Result<Option<HeaderValue>> {
    match headers.get(ORIGIN).filter(|origin| !origin.is_empty()) {
        Some(origin) if !ORIGINS.iter().any(|allowed| origin == allowed) => {
            Err(Refusal::forbidden("Only Obsidian's origins may call this server from a browser."))
        }
        origin => Ok(origin.cloned()),
    }
}

pub fn allow(origin: Option<HeaderValue>, headers: &mut HeaderMap) {
    headers.insert(VARY, HeaderValue::from_static("Origin"));
    if let Some(origin) = origin {
        headers.insert(ACCESS_CONTROL_ALLOW_ORIGIN, origin);
        headers.insert(ACCESS_CONTROL_ALLOW_CREDENTIALS, HeaderValue::from_static("true"));
        headers.insert(ACCESS_CONTROL_EXPOSE_HEADERS, HeaderValue::from_static("etag, server"));
    }
}

pub fn preflight(request: &HeaderMap) -> Reply {
    let mut reply = reply::whole(StatusCode::NO_CONTENT, Vec::new());
    let headers = reply.headers_mut();
    headers.insert(ACCESS_CONTROL_ALLOW_METHODS, HeaderValue::from_static("GET, HEAD, POST, PUT, DELETE"));
    headers.insert(ACCESS_CONTROL_MAX_AGE, HeaderValue::from_static("3600"));
    // The plug-in lets people add headers for their proxy.
    if let Some(asked) = request.get(ACCESS_CONTROL_REQUEST_HEADERS) {
        headers.insert(ACCESS_CONTROL_ALLOW_HEADERS, asked.clone());
    }
    reply
}
