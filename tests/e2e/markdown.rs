//! Two devices edit one note, and the merge keeps what its Markdown means.

use crate::harness::*;

/// Which revision wins depends on its digest, so each case runs on enough notes to meet both outcomes.
const COPIES: usize = 20;

/// The base, the two edits, and their merge or None for a conflict.
type Case<'a> = (&'a str, [&'a str; 2], Option<&'a str>);

/// Each device makes the first edit to half of the notes, and the second to the rest.
#[track_caller]
fn check(cases: &[Case]) {
    let world = World::new();
    let (a, b) = world.pair();
    let notes = || cases.iter().enumerate().flat_map(|case| (0..COPIES).map(move |copy| (case, copy)));
    let path = |case: usize, copy: usize| format!("Cases/{case}-{copy:02}.md");
    for ((case, (base, ..)), copy) in notes() {
        a.write(&path(case, copy), base);
    }
    sync_in_turn([&a, &b]);
    for ((case, (_, edits, _)), copy) in notes() {
        a.write(&path(case, copy), edits[copy % 2]);
        b.write(&path(case, copy), edits[1 - copy % 2]);
    }
    a.sync();

    let clashing = notes().filter(|((_, (.., merged)), _)| merged.is_none());
    let conflicts: Vec<_> = clashing.map(|((case, _), copy)| path(case, copy)).collect();
    let conflicts: Vec<_> = conflicts.iter().map(|path| (path.as_str(), "conflict")).collect();
    for device in [&b, &a] {
        device.run(&["sync", "--json"]).reports(&conflicts);
    }
    for ((case, (_, edits, merged)), copy) in notes() {
        let path = path(case, copy);
        let expected = [edits[copy % 2], edits[1 - copy % 2]].map(|own| merged.unwrap_or(own));
        assert_eq!([a.text(&path), b.text(&path)], expected, "{path}");
    }
}

#[test]
fn a_new_tag_stays_under_tags() {
    let note = |yaml: &str| format!("---\n{yaml}---\nText\n");
    let (one, two) = ("tags:\n  - travel\n", "tags:\n  - travel\n  - family\n");
    let (base, tagged) = (note(one), note(two));
    let added = ["status: done\n", "up: \"[[Home]]\"\n", "aliases:\n  - Trip\n"]
        .map(|property| [one, two].map(|tags| note(&[tags, property].concat())));
    check(&[
        (&base, [&tagged, &added[0][0]], Some(&added[0][1])),
        (&base, [&tagged, &added[1][0]], Some(&added[1][1])),
        (&base, [&tagged, &added[2][0]], Some(&added[2][1])),
        (&base, [&tagged, &note("tags: [travel]\n")], Some(&note("tags: [travel, family]\n"))),
        (&base, [&tagged, &note("")], None),
    ]);
}

#[test]
fn tags_unite_and_the_later_save_wins_but_a_deadline_is_a_conflict() {
    let tags = |names: &str| format!("---\ntags: [{names}]\n---\n");
    let [modified, updated, due] = ["modified", "updated", "due"].map(|key| {
        [(1, "One\n\nTwo"), (3, "First\n\nTwo"), (2, "One\n\nSecond"), (3, "First\n\nSecond")]
            .map(|(day, text)| format!("---\n{key}: 2026-05-0{day}T10:00\n---\n{text}\n"))
    });
    check(&[
        (&tags("a"), [&tags("a, b"), &tags("a, c")], Some(&tags("a, b, c"))),
        (&modified[0], [&modified[1], &modified[2]], Some(&modified[3])),
        (&updated[0], [&updated[1], &updated[2]], Some(&updated[3])),
        (&due[0], [&due[1], &due[2]], None),
    ]);
}

#[test]
fn a_subtask_keeps_its_parent_and_a_row_its_table_and_a_card_has_one_column() {
    let table = "| a | b |\n|---|---|\n| 1 | 2 |\n";
    let row = format!("{table}| 3 | 4 |\n");
    let board = |column: &str| {
        "## To do\n\n## Doing\n\n## Done\n"
            .replace(&format!("{column}\n"), &format!("{column}\n- [ ] Paint\n"))
    };
    check(&[
        (
            "- [ ] Pack\n",
            ["- [ ] Pack\n- [ ] Go\n", "- [ ] Pack\n\t- [ ] Socks\n"],
            Some("- [ ] Pack\n\t- [ ] Socks\n- [ ] Go\n"),
        ),
        (table, [&format!("{table}\nAfter\n"), &row], Some(&format!("{row}\nAfter\n"))),
        (&board("To do"), [&board("Doing"), &board("Done")], None),
    ]);
}

#[test]
fn changes_within_a_paragraph_merge_unless_they_touch_or_share_a_span() {
    check(&[
        (
            "We left at six. The road was dry.\n",
            ["We left at ten. The road was dry.\n", "We left at six. The road was wet.\n"],
            Some("We left at ten. The road was wet.\n"),
        ),
        ("It was a red car\n", ["It was a blue car\n", "It was a red van\n"], None),
        ("See [[one two three]]\n", ["See [[1 two three]]\n", "See [[one two 3]]\n"], None),
        ("Run `cp -r a b`\n", ["Run `mv -r a b`\n", "Run `cp -r a c`\n"], None),
        ("So $a + b + c$ holds\n", ["So $x + b + c$ holds\n", "So $a + b + y$ holds\n"], None),
    ]);
}
