use crate::*;

#[test]
fn hidden_files_are_synced_on_request_but_never_state_git_or_credentials() {
    let files = [
        ".git/config",
        ".livesync/secrets.json",
        ".obsidian/app.json",
        ".obsidian/plugins/obsidian-livesync/data.json",
        ".obsidian/plugins/x/node_modules/a.js",
        ".trash/a.md",
        "a.md",
        "flag_fetch.md",
        "x/.hidden",
    ];
    assert_eq!(Fixture::with(&files).synced(), ["a.md"]);
    let hidden = Selection { hidden: true, ..Selection::default() };
    assert_eq!(Fixture::new(hidden, &files).synced(), [".obsidian/app.json", "a.md"]);
}

#[test]
fn only_takes_whole_folders_however_they_are_typed() {
    for typed in ["Work/Plans", "./work/plans/", " /Work/Plans", r".\Work\Plans\"] {
        let selection = Selection { only: strings(&[typed]), ..Selection::default() };
        let vault = Fixture::new(selection, &["a.md", "Work/a.md", "Work/Plans/a.md", "Work/Plans 2/a.md"]);
        assert_eq!(vault.synced(), ["Work/Plans/a.md"], "{typed}");
    }
}

#[test]
fn expressions_are_javascripts_and_may_be_inverted() {
    for (only, ignore, case_sensitive, synced) in [
        (&[r"\.md$"][..], &[][..], false, &["a.md", "b.MD", "x/a.md"][..]),
        (&[r"\.md$"], &["^x/"], true, &["a.md"]),
        (&[], &["!!^x/"], false, &["x/a.md"]),
        (&[], &["^(?!c)"], false, &["c.png"]),
    ] {
        let (only_patterns, ignore_patterns) = (strings(only), strings(ignore));
        let selection = Selection { only_patterns, ignore_patterns, case_sensitive, ..Selection::default() };
        assert_eq!(Fixture::new(selection, &["a.md", "b.MD", "c.png", "x/a.md"]).synced(), synced);
    }
    assert!(Selection { hidden_only_patterns: strings(&["("]), ..Selection::default() }.check().is_err());
}

#[test]
fn only_the_vault_itself_is_everything() {
    for typed in [".", "/", "./"] {
        let selection = Selection { only: strings(&["Work", typed]), ..Selection::default() };
        assert_eq!(Fixture::new(selection, &["a.md", "x/a.md"]).synced(), ["a.md", "x/a.md"], "{typed}");
    }
}
