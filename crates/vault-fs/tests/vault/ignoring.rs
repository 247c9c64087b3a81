use crate::*;

const OWN: &str = ".livesync/ignore";

#[test]
fn our_ignore_file_follows_git_and_the_official_cli() {
    let files = ["a.tmp", "b.TMP", "x/a.tmp", "x/y/n.md", "z/x/y/n.md"];
    for (rules, synced) in [
        ("*.tmp", &["b.TMP", "x/y/n.md", "z/x/y/n.md"][..]),
        ("/a.tmp\n# *.md", &["b.TMP", "x/a.tmp", "x/y/n.md", "z/x/y/n.md"]),
        ("*.tmp\n!x/a.tmp\nn.md", &["b.TMP", "x/a.tmp"]),
        ("x/y/", &["a.tmp", "b.TMP", "x/a.tmp"]),
        ("/x/\n!x/a.tmp", &["a.tmp", "b.TMP", "z/x/y/n.md"]),
        ("import: .gitignore", &["a.tmp", "b.TMP", "x/a.tmp"]),
    ] {
        let vault = Fixture::with(&files);
        vault.write(".gitignore", "*.md\n");
        vault.write(OWN, rules);
        assert_eq!(vault.synced(), synced, "{rules}");
        for file in files {
            assert_eq!(
                vault.folder.exclusion(&path(file)).is_none(),
                synced.contains(&file),
                "{rules}: {file}"
            );
        }
    }
}

#[test]
fn an_ignore_file_works_however_it_was_saved() {
    for rules in ["\u{feff}*.tmp\r\ncafé/\r\n", "*.tmp\rcafé/", "  *.tmp \n\t\ncafe\u{301}/ \n"] {
        let vault = Fixture::with(&["a.md", "a.tmp", "café/b.md"]);
        vault.write(OWN, rules);
        assert_eq!(vault.synced(), ["a.md"], "{rules:?}");
    }
}

#[test]
fn an_unusable_ignore_file_stops_the_scan() {
    for (rules, words) in
        [(&b"\xff\xfea\0"[..], "UTF-8"), (b"a\0b\0", "UTF-8"), (b"fine\n[z-a]\n", "ignore, line 2")]
    {
        let vault = Fixture::with(&["private.md"]);
        vault.write(OWN, rules);
        let error = vault.folder.scan(None).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn the_plug_ins_files_ignore_case_are_anchored_and_the_nearest_decides() {
    let selection = Selection { ignore_files: strings(&[".gitignore"]), ..Selection::default() };
    let vault = Fixture::new(selection, &["a.TMP", "x/a.tmp", "drafts/a.md", "drafts/ready.md"]);
    vault.write(".gitignore", "*.tmp\ndrafts/\n");
    vault.write("drafts/.gitignore", "!ready.md\n");
    assert_eq!(vault.synced(), ["drafts/ready.md", "x/a.tmp"]);
}
