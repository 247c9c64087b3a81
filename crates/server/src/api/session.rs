//! `/_session`.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{HeaderValue, SET_COOKIE};
use serde::Deserialize;
use serde_json::json;

use crate::app::App;
use crate::http::reply::{self, Reply};
use crate::http::request::{Query, Request};
use crate::http::{Refusal, Result};

/// Anyone may send a login, so it is kept small.
const LOGIN_BYTES: u64 = 4 << 10;

#[derive(Deserialize)]
struct Login {
    name: String,
    password: String,
}

pub async fn log_in(app: &App, mut request: Request, from: IpAddr) -> Result<Reply> {
    let upload = app.uploads.receive(&mut request, LOGIN_BYTES).await?;
    let body = app.parse(move || upload.into_bytes()).await?;
    let login = if request.require_json().is_ok() {
        serde_json::from_slice(&body)?
    } else {
        let form = Query::parse(&body);
        let field = |name| form.text(name).unwrap_or_default().to_owned();
        Login { name: field("name"), password: field("password") }
    };
    app.gate.check_password(&login.name, &login.password, from).await?;
    let mut reply =
        reply::json(StatusCode::OK, &json!({ "ok": true, "name": login.name, "roles": ["_admin"] }));
    reply.headers_mut().insert(SET_COOKIE, app.gate.open_session().try_into().map_err(Refusal::internal)?);
    Ok(reply)
}

pub fn describe(app: &App) -> Reply {
    let session = json!({
        "ok": true,
        "userCtx": { "name": app.gate.user(), "roles": ["_admin"] },
        "info": { "authentication_handlers": ["cookie", "default"] },
    });
    reply::json(StatusCode::OK, &session)
}

pub fn log_out() -> Reply {
    let mut reply = super::ok(StatusCode::OK);
    reply
        .headers_mut()
        .insert(SET_COOKIE, HeaderValue::from_static("AuthSession=; Max-Age=0; Path=/; HttpOnly"));
    reply
}
