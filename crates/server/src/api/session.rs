//! `/_session`.

use std::net::IpAddr;

use hyper::StatusCode;
use hyper::header::{HeaderValue, SET_COOKIE};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::app::App;
use crate::http::gate::User;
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
    let body = app.readers.run(move || upload.into_bytes()).await?;
    let login = if request.require_json().is_ok() {
        serde_json::from_slice(&body)?
    } else {
        let form = Query::parse(&body);
        let field = |name| form.text(name).unwrap_or_default().to_owned();
        Login { name: field("name"), password: field("password") }
    };
    let user = app.gate.check_password(&login.name, &login.password, from).await?;
    let mut context = context(app, &user);
    context["ok"] = true.into();
    let mut reply = reply::json(StatusCode::OK, &context);
    reply
        .headers_mut()
        .insert(SET_COOKIE, app.gate.open_session(&user).try_into().map_err(Refusal::internal)?);
    Ok(reply)
}

pub fn describe(app: &App, user: &User) -> Reply {
    let session = json!({
        "ok": true,
        "userCtx": context(app, user),
        "info": { "authentication_handlers": ["cookie", "default"] },
    });
    reply::json(StatusCode::OK, &session)
}

fn context(app: &App, user: &User) -> Value {
    match user {
        User::Admin => json!({ "name": app.gate.user(), "roles": ["_admin"] }),
        User::Member(member) => json!({ "name": member.name, "roles": [] }),
    }
}

pub fn log_out() -> Reply {
    let mut reply = super::ok(StatusCode::OK);
    reply
        .headers_mut()
        .insert(SET_COOKIE, HeaderValue::from_static("AuthSession=; Max-Age=0; Path=/; HttpOnly"));
    reply
}
