//! Whatever the server holds, it stays inside the vault, within the limits and off the terminal's controls.

use datastructure::limits;
use serde_json::json;
use testkit::proxy::Verdict;

use crate::harness::*;

#[cfg(unix)]
#[test]
fn a_remote_path_never_leaves_the_vault_or_enters_its_state() {
    let world = World::new();
    let (_a, b) = world.clear_pair();
    let outside = world.device("outside");
    std::os::unix::fs::symlink(&outside.root, b.path("link")).unwrap();
    let absolute = outside.path("absolute.md").to_str().unwrap().to_owned();
    // The wire format drops one leading slash.
    let doubled = format!("/{absolute}");
    let escapes = [&absolute, &doubled, "../outside/up.md", "x/../../outside/around.md", "link/through.md"];
    let intrusions = [
        ".livesync/planted.md",
        ".git/planted.md",
        "i:.livesync/planted.md",
        "i:.git/planted.md",
        "x/.git/planted.md",
    ];
    for path in escapes.iter().chain(&intrusions).chain(&["Fine.md"]) {
        world.forge(path, "from the server\n");
    }

    let hidden = world.device("hidden");
    hidden.join("clone", &["--hidden"]).exits(ATTENTION);
    let problems = b.run(&["sync", "--json"]).exits(ATTENTION).problems();
    for path in escapes.map(|path| path.strip_prefix('/').unwrap_or(path)) {
        assert!(problems.iter().any(|problem| problem.0 == path), "{path} is not in {problems:?}");
    }
    assert_eq!(outside.paths(), [""; 0]);
    for device in [&b, &hidden] {
        assert!(device.has("Fine.md") && intrusions.iter().all(|path| !device.has(path)));
    }
}

#[test]
fn text_from_the_server_never_controls_the_terminal() {
    const CONTROLS: &str = "\u{1b}]0;title\u{7}\u{1b}[2J\u{9b}31m\r";
    let world = World::new();
    let (_a, b) = world.clear_pair();
    let name = format!("Note {CONTROLS}.md");
    world.forge(&name, "text\n");
    world.forge(&format!("x//{CONTROLS}.md"), "text\n");
    let mut milestone = world.get("_local/obsydian_livesync_milestone");
    milestone["node_info"]["other"] =
        json!({ "device_name": CONTROLS, "vault_name": CONTROLS, "app_version": CONTROLS });
    world.put(milestone);

    let commands =
        [&["sync", "--dry-run"][..], &["sync"], &["status"], &["ls"], &["devices"], &["info", &name]];
    let mut runs = Vec::from(commands.map(|command| b.run(command)));
    let refusal = json!({ "error": "forbidden", "reason": CONTROLS }).to_string();
    world.proxy.set_rule(move |_| Verdict::answer(403, &[], refusal.clone()));
    runs.push(b.run(&["sync"]));
    for run in runs {
        let shown = run.says("title").all();
        assert!(!shown.contains(|letter: char| letter.is_control() && !"\n\t".contains(letter)), "{shown:?}");
    }
}

#[test]
fn a_file_with_too_many_chunks_is_refused_and_the_rest_syncs() {
    let world = World::new();
    let (_a, b) = world.clear_pair();
    let children = vec!["h:x"; limits::CHILDREN + 1];
    world.put(json!({ "_id": "vast.md", "path": "vast.md", "type": "plain", "children": children, "size": 1, "ctime": 1, "mtime": 1 }));
    world.forge("Fine.md", "text\n");
    b.run(&["sync"]).exits(ATTENTION).says("vast.md");
    assert!(b.has("Fine.md") && !b.has("vast.md"));
}

#[test]
fn a_deeply_nested_document_does_not_stop_the_rest() {
    let world = World::new();
    let (_a, b) = world.clear_pair();
    let deep = format!(
        r#"{{"path":"deep.md","type":"plain","children":[],"x":{}{}}}"#,
        "[".repeat(120),
        "]".repeat(120)
    );
    assert_eq!(
        world.couch.send("PUT", &format!("{}/deep.md", world.database), deep.as_bytes()).unwrap().0,
        201
    );
    world.forge("Fine.md", "text\n");
    b.run(&["sync"]);
    assert!(b.has("Fine.md"));
}

#[test]
fn a_feed_row_past_the_limits_is_refused_without_being_quoted() {
    let world = World::new();
    world.founder(&[]);
    let row = |doc: String| {
        format!(
            r#"{{"results":[{{"id":"a.md","changes":[{{"rev":"1-a"}}],"doc":{{"private words":{doc}}}}}],"last_seq":"1-x","pending":0}}"#
        )
    };
    let long = format!("\"{}\"", "x".repeat(limits::DOCUMENT_BYTES));
    for (name, doc) in [("long", long), ("deep", "[".repeat(100_000) + &"]".repeat(100_000))] {
        let page = row(doc);
        world.proxy.set_rule(move |request| match request.uri().query() {
            Some(query) if query.contains("include_docs=true") && query.contains("since=0") => {
                Verdict::answer(200, &[], page.clone())
            }
            _ => Verdict::Forward,
        });
        let device = world.device(name);
        let run = device.join("clone", &["--chunks", "all"]).exits(FAILED);
        assert!(!run.all().contains("private words") && device.paths().is_empty(), "{run}");
    }
}

#[test]
fn an_encrypted_database_shows_the_server_no_name_and_no_text() {
    let world = World::new();
    world.founder(&[]);
    let stored = json!(world.dump()).to_string();
    assert!(
        ["Note 1", "note 1", "Folder", "second", PASSPHRASE].iter().all(|secret| !stored.contains(secret))
    );
}
