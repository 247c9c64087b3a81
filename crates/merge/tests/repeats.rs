//! A change to a line that repeats never lands on another copy of it.

mod common;

use common::{check, merge};
use merge::Declined::Overlap;

#[test]
fn a_change_to_a_dropped_day_does_not_land_on_a_new_day() {
    let templates = [
        "## DAY\n- [ ] gym\n\n",
        "## DAY\n### Tasks\n- [ ] gym\n\n",
        "DAY\n- [ ] gym\n\n",
        "- DAY\n\t- [ ] gym\n",
        "- DAY\n- [ ] gym\n",
        "DAY\nplan: gym\n\n",
        "## DAY\n| what | done |\n|---|---|\n| gym | [ ] |\n\n",
    ];
    let mut failures = Vec::new();
    for template in templates {
        let note = |days: [&str; 2]| days.map(|day| template.replace("DAY", day)).concat();
        let base = note(["Mon", "Tue"]);
        let line = template.split_inclusive('\n').find(|line| line.contains("gym")).unwrap();
        let changes = [
            line.replace("[ ]", "[x]"),
            line.replace("gym", "gym at six"),
            format!("{line}{}", line.replace("gym", "dentist")),
            String::new(),
        ];
        for change in changes.iter().filter(|change| *change != line) {
            for days in [["Tue", "Wed"], ["Wed", "Tue"], ["Wed", "Thu"]] {
                let merged = merge(&base, &note(days), &base.replacen(line, change, 1));
                let is_whole =
                    |merged: &String| days.iter().all(|day| merged.contains(&template.replace("DAY", day)));
                failures.extend(merged.ok().filter(|merged| {
                    change.contains("gym at") || change.contains("[x]") || !is_whole(merged)
                }));
            }
        }
    }
    assert_eq!(failures, [""; 0]);
}

#[test]
fn a_tick_stays_with_its_day() {
    let (base, rolled) =
        ("## Mon\n- [ ] gym\n\n## Tue\n- [ ] gym\n", "## Tue\n- [ ] gym\n\n## Wed\n- [ ] gym\n");
    let tick = |text: &str, day: &str| text.replace(&format!("{day}\n- [ ]"), &format!("{day}\n- [x]"));
    let (one_day, sorted) = ("## Mon\n- [ ] gym\n", "## Tue\n- [ ] gym\n\n## Mon\n- [ ] gym\n");
    let renamed = "## Mon 4 May\n- [ ] gym\n";
    #[rustfmt::skip]
    check(&[
        ("a dropped day", base, rolled, &tick(base, "Mon"), Err(Overlap)),
        ("a kept day", base, rolled, &tick(base, "Tue"), Ok(&tick(rolled, "Tue"))),
        ("sorted days", base, sorted, &tick(base, "Mon"), Ok(&tick(sorted, "Mon"))),
        ("the only day", one_day, "## Tue\n- [ ] gym\n", &tick(one_day, "Mon"), Err(Overlap)),
        ("the only day, further up", "# Mon\n## Do\n- [ ] gym\n", "# Tue\n## Do\n- [ ] gym\n", "# Mon\n## Do\n- [x] gym\n", Err(Overlap)),
        ("the only day, as an item", "- Mon\n\t- [ ] gym\n", "- Tue\n\t- [ ] gym\n", "- Mon\n\t- [x] gym\n", Err(Overlap)),
        ("ticked and copied", "# Mon\n## Do\n- [ ] gym\n", "# Wed\n## Do\n- [ ] gym\n",
            "# Mon\n## Do\n- [x] gym\n# Tue\n## Do\n- [ ] gym\n", Err(Overlap)),
        ("a longer heading", one_day, renamed, &tick(one_day, "Mon"), Ok(&tick(renamed, "May"))),
    ]);
}

#[test]
fn an_edit_does_not_land_on_a_fresh_copy_of_a_line_that_was_rewritten() {
    let (base, edited) = ("Bob\nstatus:: open\n", "Bob\nstatus:: open since May\n");
    #[rustfmt::skip]
    check(&[
        ("a copy above", base, edited, "Al\nstatus:: open\n\nBob\nstatus:: paid\n", Err(Overlap)),
        ("a copy below", base, edited, "Bob\nstatus:: paid\n\nAl\nstatus:: open\n", Err(Overlap)),
    ]);
}
