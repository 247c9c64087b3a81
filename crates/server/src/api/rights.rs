//! What an account other than the admin's may ask for. The refusals are those that CouchDB gives a member.

use crate::Member;
use crate::app::App;
use crate::http::request::Request;
use crate::http::{Refusal, Result};

pub fn check(app: &App, member: &Member, request: &Request) -> Result<()> {
    let path: Vec<_> = request.path.iter().map(String::as_str).collect();
    let not_an_admin = || Err(Refusal::unauthorized("You are not a server admin."));
    match (request.method.as_str(), &path[..]) {
        (_, [] | ["_up" | "_session"]) => Ok(()),
        // Unlike CouchDB's members, it may create its own database. The admin then needs no part in starting a vault.
        ("PUT", [name]) if member.databases.contains(*name) && app.catalogue.get(name).is_err() => Ok(()),
        ("PUT" | "DELETE", [_]) => not_an_admin(),
        (_, [name, ..]) if name.starts_with('_') => not_an_admin(),
        (_, [name, ..]) if !member.databases.contains(*name) => {
            Err(Refusal::forbidden("You are not allowed to access this db."))
        }
        (_, [_, "_compact"]) | ("PUT", [_, "_security"]) => not_an_admin(),
        _ => Ok(()),
    }
}
