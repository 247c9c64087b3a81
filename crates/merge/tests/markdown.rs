//! A merge keeps what Markdown and its front matter mean, or declines.

mod common;

use common::{Case, check};
use merge::Declined::{FrontMatter, Moved, Overlap, Structure};

/// Like [`check`], with each text put between the fences of front matter.
#[track_caller]
fn check_properties(cases: &[Case]) {
    let note = |yaml: &str| format!("---\n{yaml}---\nText\n");
    let notes: Vec<_> =
        cases.iter().map(|case| ([case.1, case.2, case.3].map(note), case.4.map(note))).collect();
    let cases = cases.iter().zip(&notes).map(|(case, ([base, ours, theirs], expected))| {
        (case.0, &base[..], &ours[..], &theirs[..], expected.as_deref().map_err(|why| *why))
    });
    check(&cases.collect::<Vec<_>>());
}

#[test]
fn a_new_tag_stays_under_tags() {
    let (base, ours) = ("tags:\n  - travel\n", "tags:\n  - travel\n  - family\n");
    #[rustfmt::skip]
    check_properties(&[
        ("a word", base, ours, "tags:\n  - travel\nstatus: done\n", Ok("tags:\n  - travel\n  - family\nstatus: done\n")),
        ("a link", base, ours, "tags:\n  - travel\nup: \"[[Home]]\"\n",
            Ok("tags:\n  - travel\n  - family\nup: \"[[Home]]\"\n")),
        ("a list", base, ours, "tags:\n  - travel\naliases:\n  - Trip\n",
            Ok("tags:\n  - travel\n  - family\naliases:\n  - Trip\n")),
        ("another spelling", base, ours, "tags: [travel]\n", Ok("tags: [travel, family]\n")),
        ("a removal", base, ours, "", Err(Overlap)),
    ]);
}

#[test]
fn lists_of_names_merge_as_sets() {
    #[rustfmt::skip]
    check_properties(&[
        ("two new", "tags: [a]\n", "tags: [a, b]\n", "tags: [a, c]\n", Ok("tags: [a, b, c]\n")),
        ("one new twice", "tags: [a]\n", "tags: [a, b]\n", "tags: [a, b, c]\n", Ok("tags: [a, b, c]\n")),
        ("new and removed", "tags: [a, b]\n", "tags: [b]\n", "tags: [a, b, c]\n", Ok("tags: [b, c]\n")),
        ("all removed", "tags: [a, b]\n", "tags: [a]\n", "tags: [b]\n", Ok("tags: []\n")),
        ("a new list", "", "tags:\n  - x\n", "tags:\n  - y\n", Ok("tags:\n  - x\n  - y\n")),
        ("single names", "tags:\n", "tags: x\n", "tags: y\n", Ok("tags: [x, y]\n")),
        ("a comma", "aliases:\n  - a\n", "aliases: [a]\n", "aliases:\n  - a\n  - b, c\n", Ok("aliases: [a, \"b, c\"]\n")),
        ("other scripts", "tags: [é, 日本]\n", "tags: [é, 日本, 🙂]\n", "tags: [日本]\n", Ok("tags: [日本, 🙂]\n")),
        ("renamed twice", "tags: [a]\n", "tags: [b]\n", "tags: [c]\n", Err(Overlap)),
        ("coordinates", "at: [1, 2]\n", "at: [3, 2]\n", "at: [1, 4]\n", Err(Overlap)),
    ]);
}

#[test]
fn of_two_values_only_a_time_of_saving_is_chosen() {
    #[rustfmt::skip]
    check_properties(&[
        ("local", "modified: 2026-01-01T08:00\n", "modified: 2026-01-02T09:00\n", "modified: 2026-01-01T23:00\n",
            Ok("modified: 2026-01-02T09:00\n")),
        ("zones", "updated:\n", "updated: 2026-01-01T09:00:00+09:00\n", "updated: 2026-01-01T01:00:00Z\n",
            Ok("updated: 2026-01-01T01:00:00Z\n")),
        ("in words", "", "date modified: Friday, May 1st 2026, 4:05:00 pm\n", "date modified: Friday, May 1st 2026, 9:05:00 am\n",
            Ok("date modified: Friday, May 1st 2026, 4:05:00 pm\n")),
        ("no time", "updated: no\n", "updated: soon\n", "updated: twice\n", Err(Overlap)),
        ("a deadline", "due: 2026-01-01\n", "due: 2026-01-02\n", "due: 2026-01-03\n", Err(Overlap)),
        ("a new key", "", "a: 1\n", "a: 2\n", Err(Overlap)),
    ]);
}

#[test]
fn untouched_properties_keep_their_bytes() {
    #[rustfmt::skip]
    check_properties(&[
        ("comments and quotes", "# top\na:   'x' # why\n\nb: 1\nc: |\n  one\n\n  two\n# end\n",
            "# top\na:   'x' # why\n\nb: 2\nc: |\n  one\n\n  two\n# end\n",
            "# top\na:   'x' # why\n\nb: 1\nc: |\n  one\n\n  two\nd: 010\n# end\n",
            Ok("# top\na:   'x' # why\n\nb: 2\nc: |\n  one\n\n  two\nd: 010\n# end\n")),
        ("nested", "m:\n  a: 1\n  b: 1\n", "m:\n  a: 2\n  b: 1\n", "m:\n  a: 1\n  b: 2\n", Ok("m:\n  a: 2\n  b: 2\n")),
        ("a comment on a value", "a: 1\n", "a: 1 # why\n", "a: 2\n", Err(Overlap)),
        ("not YAML", "a: [\nb: 1\n", "a: [\nb: 2\n", "a: [\nb: 1\nc: 1\n", Err(FrontMatter)),
        ("a repeated key", "a: 1\n", "a: 1\na: 2\n", "a: 1\nb: 1\n", Err(FrontMatter)),
        ("an alias", "a: &x 1\nb: *x\n", "a: &x 2\nb: *x\n", "a: &x 1\nb: *x\nc: 1\n", Err(FrontMatter)),
    ]);
    #[rustfmt::skip]
    check(&[
        ("two new heads", "x\n", "---\na: 1\n---\nx\n", "---\nb: 2\n---\nx\n", Ok("---\na: 1\nb: 2\n---\nx\n")),
        ("a new head and a new top", "x\n", "---\na: 1\n---\nx\n", "# T\nx\n", Ok("---\na: 1\n---\n# T\nx\n")),
        ("a template left alone", "---\n<% x %>\n---\na\n", "---\n<% x %>\n---\nb\na\n", "---\n<% x %>\n---\na\nc\n",
            Ok("---\n<% x %>\n---\nb\na\nc\n")),
    ]);
}

#[test]
fn a_line_stays_within_what_holds_it() {
    let table = "| a | b |\n|---|---|\n| 1 | 2 |\n";
    let row = format!("{table}| 3 | 4 |\n");
    #[rustfmt::skip]
    check(&[
        ("a subtask", "- [ ] Pack\n", "- [ ] Pack\n- [ ] Go\n", "- [ ] Pack\n\t- [ ] Socks\n",
            Ok("- [ ] Pack\n\t- [ ] Socks\n- [ ] Go\n")),
        ("two of each", "- p\n", "- p\n  - a\n- b\n", "- p\n  - c\n- d\n", Ok("- p\n  - a\n  - c\n- d\n- b\n")),
        ("a row", table, &format!("{table}\nAfter\n"), &row, Ok(&format!("{row}\nAfter\n"))),
        ("a callout", "> [!tip]\n> a\n", "> [!tip]\n> a\n\nAfter\n", "> [!tip]\n> a\n> b\n", Ok("> [!tip]\n> a\n> b\n\nAfter\n")),
        ("a section", "# A\na\n", "# A\na\n# B\nb\n", "# A\na\nmore\n", Ok("# A\na\nmore\n# B\nb\n")),
        ("two fences", "a\n", "a\n```\nx\n```\n", "a\n```\ny\n```\n", Ok("a\n```\nx\n```\n```\ny\n```\n")),
        ("a deleted parent", "- a\n- b\n", "- a\n", "- a\n- b\n  - c\n", Err(Structure)),
        ("a replaced parent", "- milk\n", "- tea\n", "- milk\n  - oat\n", Err(Structure)),
        ("a new column", table, "| a | b | c |\n|---|---|---|\n| 1 | 2 | 5 |\n", &row, Err(Structure)),
        ("swapped columns", table, "| b | a |\n|---|---|\n| 2 | 1 |\n", &row, Err(Structure)),
        ("a new fence", "a\nb\n", "```\na\nb\n```\n", "a\nx\nb\n", Err(Structure)),
        ("a new comment", "a\nb\n", "%%\na\nb\n%%\n", "a\nx\nb\n", Err(Structure)),
        ("a deleted fence", "a\n```\nx\n```\n", "a\n", "a\n```\nx\ny\n```\n", Err(Structure)),
        ("a deleted heading", "# A\na\n# B\nb\n", "# A\na\nb\n", "# A\na\n# B\nb\nc\n", Ok("# A\na\nb\nc\n")),
        ("the top of a deleted section", "# A\na\n# B\nb\n", "# A\na\n", "# A\na\n# B\nc\nb\n", Err(Structure)),
        ("a deleted section", "# A\na\n# B\nb\n", "# A\na\n", "# A\na\n# B\nb\nc\n", Err(Structure)),
    ]);
}

#[test]
fn an_edit_follows_a_move() {
    let board = "## To do\n- [ ] Paint\n- [ ] Sand\n\n## Doing\n- [ ] Saw\n\n## Done\n- [x] Plan\n";
    let doing = "## To do\n- [ ] Sand\n\n## Doing\n- [ ] Saw\n- [ ] Paint\n\n## Done\n- [x] Plan\n";
    let done = "## To do\n- [ ] Sand\n\n## Doing\n- [ ] Saw\n\n## Done\n- [x] Plan\n- [ ] Paint\n";
    let edit = |text: &str, new: &str| text.replace("- [ ] Paint\n", new);
    let (added, child) = ("- [ ] Paint it red\n", "- [ ] Paint\n  - red\n");
    #[rustfmt::skip]
    check(&[
        ("a card", board, done, &edit(board, added), Ok(&edit(done, added))),
        ("a new subtask", board, done, &edit(board, child), Ok(&edit(done, child))),
        ("a new card stays", board, done, &edit(board, "- [ ] Paint\n- [ ] Glue\n"),
            Ok(&done.replace("- [ ] Sand", "- [ ] Glue\n- [ ] Sand"))),
        ("a section", "# A\na\n\n# B\nb\n", "# B\nb\n\n# A\na\n", "# A\na\nmore\n\n# B\nb\n", Ok("# B\nb\n\n# A\na\nmore\n")),
        ("a sorted list", "- b\n- a\n", "- a\n- b\n", "- b\n- a\n- c\n", Ok("- a\n- b\n- c\n")),
        ("a neighbour that became a subtask", "- a\n\n- b\n", "- b\n  - a\n", "- a\n- x\n\n- b\n", Ok("- x\n\n- b\n  - a\n")),
        ("into a deleted section", "# A\na\n# B\nb\nc\n", "# A\nb\na\n# B\nc\n", "# B\nb\nc\n", Err(Structure)),
        ("two columns", board, doing, done, Err(Moved)),
        ("two columns, and ticked", board, doing, &edit(done, "- [x] Paint\n"), Err(Moved)),
        ("two columns, and added to", board, &edit(doing, added), &edit(done, "- [x] Paint today\n"), Err(Moved)),
        ("moved out of a deleted item", "- p\n  - a\n- q\n", "- q\n", "- p\n- q\n  - a\n", Err(Moved)),
        ("moved and deleted", board, done, &edit(board, ""), Err(Moved)),
        ("moved and replaced", board, done, &edit(board, "- [ ] Glue\n"), Err(Moved)),
    ]);
}

#[test]
fn lines_that_repeat_are_not_mistaken_for_each_other() {
    let (monday, next_day) = ("# Mon\n- [ ] run\n", "# Mon\n- [x] run\n# Tue\n- [ ] run\n");
    #[rustfmt::skip]
    check(&[
        ("ticked on both sides", monday, next_day, "# Mon\n- [x] run\n", Ok(next_day)),
        ("added to", monday, next_day, "# Mon\n- [ ] run far\n", Ok("# Mon\n- [x] run far\n# Tue\n- [ ] run\n")),
        ("without headings", "Mon\n- [ ] run\n", "Mon\n- [x] run\n\nTue\n- [ ] run\n", "Mon\n- [ ] run\n  - far\n",
            Ok("Mon\n- [x] run\n  - far\n\nTue\n- [ ] run\n")),
        ("opposite ticks", "# Mon\n- [ ] run\n# Tue\n- [x] run\n", next_day, "# Mon\n- [ ] run far\n# Tue\n- [x] run\n",
            Ok("# Mon\n- [x] run far\n# Tue\n- [ ] run\n")),
        ("code", "```\na\n```\n", "```\na\nif b {\n  y\n}\n```\n", "```\na\nif c {\n  y\n}\n```\n",
            Ok("```\na\nif b {\n  y\n}\nif c {\n  y\n}\n```\n")),
        ("moved or copied", monday, "# Mon\n- [ ] run far\n# Tue\n- [ ] run\n", "# Mon\n- [x] run\n", Err(Overlap)),
        ("a task that recurs", "- [ ] run\n", "- [ ] run\n- [x] run\n", "- [x] run\n", Err(Overlap)),
        ("footnotes", "a\n", "a\n\nx[^1]\n\n[^1]: one\n", "a\n\ny[^1]\n\n[^1]: two\n", Err(Structure)),
    ]);
}

#[test]
fn separate_changes_within_a_paragraph_merge() {
    #[rustfmt::skip]
    check(&[
        ("two sentences", "We left at six. The road was dry.", "We left at ten. The road was dry.",
            "We left at six. The road was wet.", Ok("We left at ten. The road was wet.")),
        ("Japanese", "六時に出た。道は空いていた。晴れだった。", "十時に出た。道は空いていた。晴れだった。",
            "六時に出た。道は空いていた。雨だった。", Ok("十時に出た。道は空いていた。雨だった。")),
        ("a tick and more words", "- [ ] Buy milk", "- [x] Buy milk", "- [ ] Buy milk today", Ok("- [x] Buy milk today")),
        ("a tick and another task", "- [ ] Buy milk", "- [x] Buy milk", "- [ ] Buy eggs", Err(Overlap)),
        ("neighbours", "It was a red car here", "It was a blue car here", "It was a red van here", Err(Overlap)),
        ("a link", "See [[one two three]] now", "See [[1 two three]] now", "See [[one two 3]] now", Err(Overlap)),
        ("a link and its target", "See [the big map](a) now", "See [a big map](a) now", "See [the big map](b) now", Err(Overlap)),
        ("a code span", "Run `cp -r a b` now", "Run `mv -r a b` now", "Run `cp -r a c` now", Err(Overlap)),
        ("a formula", "So $a + b + c$ holds", "So $x + b + c$ holds", "So $a + b + y$ holds", Err(Overlap)),
        ("code", "```\nlet a = b + c;\n```", "```\nlet x = b + c;\n```", "```\nlet a = b + y;\n```", Err(Overlap)),
    ]);
}
