//! What only the real CouchDB has: members, tokens, validation functions, and a process to restart.

use serde_json::{Value, json};

use crate::harness::*;
use crate::network::assert_usable;

/// Makes an account, and returns the database's URL with it.
fn account(world: &World, is_member: bool) -> String {
    let name = format!("{}-{is_member}", world.database);
    let user = json!({ "type": "user", "name": name, "password": "p@ss/wörd", "roles": [] });
    world.couch.call("PUT", &format!("_users/org.couchdb.user:{name}"), &user).unwrap();
    if is_member {
        world.call("PUT", "_security", json!({ "members": { "names": [name] } }));
    }
    format!("http://{name}:{}@{}/{}", testkit::escaped("p@ss/wörd"), world.proxy.address(), world.database)
}

#[test]
fn a_member_who_is_no_admin_can_fill_a_database_and_sync() {
    let world = World::new();
    world.create();
    let remote = account(&world, true);
    assert_usable(&world, |device| device.via(&remote));
    world.device("c").via(account(&world, false)).join("clone", &[]).exits(FAILED).says("not allowed");

    let before = world.documents();
    assert_ne!(world.device("a").run(&["rebuild", "--yes"]).says("admin").code, Some(0));
    assert!(world.documents() == before);
}

#[test]
fn a_rebuild_keeps_the_members() {
    let world = World::new();
    let a = world.founder(&[]);
    let b = world.device("b").via(account(&world, true));
    a.run(&["rebuild", "--yes"]).succeeds();
    b.join("clone", &[]).succeeds();
    assert_in_step(&a, &b);
}

#[test]
fn a_file_that_validation_rejects_is_reported_and_the_rest_syncs() {
    let world = World::new();
    let (a, b) = world.clear_pair();
    let rule = "function (doc) { if (doc.path === 'Banned.md' || doc.data === 'banned words') throw { forbidden: 'house rule' }; }";
    world.call("PUT", "_design/rules", json!({ "validate_doc_update": rule }));
    for (path, text) in [("Banned.md", "text"), ("Rude.md", "banned words"), ("Fine.md", "other text")] {
        a.write(path, text);
    }
    a.run(&["sync", "--json"])
        .says("house rule")
        .reports(&[("Banned.md", "rejected"), ("Rude.md", "rejected")]);
    b.sync();
    assert_eq!(testkit::vault::differences(&a.root, &b.root), ["Banned.md", "Rude.md"]);

    world.call("PUT", "_design/rules", json!({ "_rev": world.get("_design/rules")["_rev"] }));
    sync_in_turn([&a, &b]);
    assert_in_step(&a, &b);
}

#[test]
fn tokens_signed_with_a_shared_secret_are_accepted() {
    const SECRET: &str = "YSBzZWNyZXQgb2YgdGhpcnR5LXR3byBieXRlcyAuLi4=";
    let world = World::alone();
    let configure = |key: &str, value: &str| {
        world.couch.call("PUT", &format!("_node/_local/_config/{key}"), &json!(value)).unwrap()
    };
    let handlers =
        ["jwt", "cookie", "default"].map(|name| format!("{{chttpd_auth, {name}_authentication_handler}}"));
    configure("chttpd/authentication_handlers", &handlers.join(", "));
    configure("jwt_keys/hmac:e2e", SECRET);
    world.couch.restart().unwrap();

    let settings = |algorithm: &str, key: &str| {
        let token = json!({
            "couchDB_USER": "", "couchDB_PASSWORD": "", "useJWT": true,
            "jwtAlgorithm": algorithm, "jwtKey": key, "jwtKid": "e2e", "jwtSub": "ann", "jwtExpDuration": 5,
        });
        world.settings(token)
    };
    assert_usable(&world, |device| device.via(settings("HS256", SECRET)));
    world.device("c").via(settings("HS512", SECRET)).join("clone", &[]).succeeds();
    world.device("d").via(settings("HS256", "d3Jvbmc=")).join("clone", &[]).exits(FAILED).says("JWT's key");
    world.couch.call("DELETE", "_node/_local/_config/jwt_keys/hmac:e2e", &Value::Null).unwrap();
}

#[cfg(unix)]
#[test]
fn daemons_outlive_a_restart_of_the_server() {
    use crate::daemon::{Daemon, await_arrival};

    let world = World::alone();
    let direct = format!("{}/{}", world.couch.url(), world.database);
    let (a, b) = (world.founder(&[]), world.device("b").via(direct));
    b.join("clone", &[]).succeeds();
    let _daemons = [&a, &b].map(Daemon::in_step);
    a.replace(&note(1), "second", "during the restart");
    world.couch.restart().unwrap();
    b.replace(&note(2), "second", "after the restart");
    await_arrival(&a, &b, &note(1));
    await_arrival(&b, &a, &note(2));
}
