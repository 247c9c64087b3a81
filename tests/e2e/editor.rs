//! `resolve --editor`, with shell commands for an editor.

use crate::harness::*;

const MARKED: &str = "# Plan\n\n<<<<<<< mine\nuno\n=======\neins\n>>>>>>> theirs\n\ntwo\n\n\
                      <<<<<<< mine\nthree by b\n=======\nthree\n>>>>>>> theirs\n";

fn in_conflict(world: &World) -> (Device, Device) {
    let (a, b) = world.pair();
    a.write("Plan.md", "# Plan\n\none\n\ntwo\n\nthree\n");
    sync_in_turn([&a, &b]);
    a.write("Plan.md", "# Plan\n\neins\n\ntwo\n\nthree\n");
    b.write("Plan.md", "# Plan\n\nuno\n\ntwo\n\nthree by b\n");
    a.sync();
    b.run(&["sync", "--json"]).reports(&[("Plan.md", "conflict")]);
    (a, b)
}

/// The script gets the draft as `$1`, and the vault as `$VAULT`.
#[track_caller]
fn edit(device: &Device, script: &str) -> Run {
    let file = device.root.with_extension("an editor");
    std::fs::write(&file, script).unwrap();
    let device = device.clone().with("VISUAL", "").with("EDITOR", format!("sh '{}'", file.display()));
    device.clone().with("VAULT", device.root.display()).run(&["resolve", "Plan.md", "--editor"])
}

fn kept_texts(device: &Device) -> Vec<String> {
    let status = device.run(&["status", "--json"]).json();
    let places = status["kept"].as_array().unwrap().iter();
    let mut texts: Vec<_> = places.map(|place| device.text(place.as_str().unwrap())).collect();
    texts.sort();
    texts
}

#[test]
fn only_a_draft_without_markers_ends_the_conflict_and_no_typing_is_lost() {
    let world = World::new();
    let (a, b) = in_conflict(&world);
    let sides = [a.text("Plan.md"), b.text("Plan.md")];
    world.assert_no_writes(|| {
        edit(&b, "echo typed >> \"$1\"").exits(REFUSED).says("line 3 is still a conflict marker");
        edit(&b, "echo more >> \"$1\"; exit 1").exits(REFUSED).says("your text is in");
        let absent = b.clone().with("VISUAL", "no-such-editor");
        absent.run(&["resolve", "Plan.md", "--editor"]).exits(FAILED).says("could not run no-such-editor");
    });
    assert_eq!(kept_texts(&b), [format!("{MARKED}typed\nmore\n")]);
    edit(&b, ": > \"$1\"").exits(REFUSED).says("empty");
    assert_eq!(b.text("Plan.md"), sides[1]);

    // This could be merged with the other side, which would bring back what the user has taken out.
    let merged = "# Plan\n\none\n\ntwo\n\nthree by both\n";
    edit(&b, &format!("test -z \"$LIVESYNC_PASSPHRASE\" && printf '{merged}' > \"$1\"")).succeeds();
    a.sync();
    assert_eq!([a.text("Plan.md"), b.text("Plan.md")], [merged; 2]);
    assert_eq!(kept_texts(&b), sides);
    assert_settled([&a, &b]);
}

#[test]
fn a_note_that_changes_while_the_editor_is_open_is_not_overwritten() {
    let world = World::new();
    let (a, b) = in_conflict(&world);
    let mine = b.text("Plan.md") + "meanwhile\n";
    edit(&b, "echo first > \"$1\"; echo meanwhile >> \"$VAULT/Plan.md\"").exits(REFUSED).says("has changed");

    a.append("Plan.md", "elsewhere\n");
    let sync = format!("'{}' -C '{}' sync", env!("CARGO_BIN_EXE_livesync"), a.root.display());
    edit(&b, &format!("grep -q meanwhile \"$1\" && echo second > \"$1\"; {sync}; true"))
        .exits(REFUSED)
        .says("has changed");
    assert_eq!(b.text("Plan.md"), mine);
    assert_eq!(kept_texts(&b), ["first\n", "second\n"]);

    let _daemon = crate::daemon::Daemon::in_step(&b);
    edit(&b, "grep -q elsewhere \"$1\" && echo third > \"$1\"").succeeds();
    a.sync();
    assert_eq!([a.text("Plan.md"), b.text("Plan.md")], ["third\n"; 2]);
}
