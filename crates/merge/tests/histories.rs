//! Several devices edit their own lines of one list, and merge with each other in any order.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

const BASE: &str = "intro\n\n- first\n- second\n\noutro\n";

#[test]
fn two_devices_keep_each_line_once_in_its_writers_order_and_under_its_parent() {
    for seed in 0..150 {
        let [merged, meant] = play(&["ann", "bob"], seed);
        assert_eq!(merged, meant, "seed {seed}");
    }
}

/// Three devices can merge the same insertions into different orders, and text alone does not say who wrote what.
#[test]
fn three_devices_keep_each_line_once_and_under_its_parent() {
    for seed in 0..150 {
        let [merged, meant] = play(&["ann", "bob", "cy"], seed).map(|mut lists| {
            lists.values_mut().for_each(|lines| lines.sort());
            lists
        });
        assert_eq!(merged, meant, "seed {seed}");
    }
}

/// Lines in their order, by their writer and their parent.
type Lists = BTreeMap<(&'static str, String), Vec<String>>;

/// Each user's lines as they stand once everything is merged, and as that user last left them.
fn play(names: &[&'static str], seed: u64) -> [Lists; 2] {
    let mut rng = Rng::with_seed(seed);
    let revisions = vec![Revision { text: BASE.into(), ancestors: [0].into() }];
    let mut history = History { revisions, is_crossed: names.len() > 2, seed };
    let mut users: Vec<_> = names.iter().map(|name| User::new(name)).collect();
    let mut meant = vec![Lists::new(); users.len()];
    for _ in 0..40 {
        let (one, other) = (rng.usize(..users.len()), rng.usize(..users.len()));
        let head = users[one].head();
        let next = if one == other || rng.bool() {
            let text = users[one].edit(&history.revisions[head].text, &mut rng);
            meant[one] = users[one].lists(&text);
            history.add(text, &[head])
        } else {
            // A stale revision makes histories cross, as when two devices merge at once.
            history.join(head, *rng.choice(users[other].heads.iter().rev().take(3)).unwrap_or(&0))
        };
        users[one].heads.push(next);
    }
    let last = users.iter().fold(0, |all, user| history.join(all, user.head()));
    let text = &history.revisions[last].text;
    let is_old = |line: &&str| !names.iter().any(|name| line.contains(name));
    assert!(text.lines().filter(is_old).eq(BASE.lines()), "seed {seed}: {text}");
    [users.iter().flat_map(|user| user.lists(text)).collect(), meant.into_iter().flatten().collect()]
}

struct Revision {
    text: String,
    /// With the revision itself.
    ancestors: BTreeSet<usize>,
}

struct History {
    revisions: Vec<Revision>,
    is_crossed: bool,
    seed: u64,
}

impl History {
    fn add(&mut self, text: String, parents: &[usize]) -> usize {
        let inherited = parents.iter().flat_map(|&parent| &self.revisions[parent].ancestors).copied();
        let ancestors = inherited.chain([self.revisions.len()]).collect();
        self.revisions.push(Revision { text, ancestors });
        self.revisions.len() - 1
    }

    /// Merges two revisions, on the merge of their nearest shared ancestors.
    fn join(&mut self, one: usize, other: usize) -> usize {
        let ancestors = |at: usize| &self.revisions[at].ancestors;
        let shared = ancestors(one) & ancestors(other);
        let is_nearest = |at: &usize| !shared.range(at + 1..).any(|&later| ancestors(later).contains(at));
        let nearest: Vec<_> = shared.iter().copied().filter(is_nearest).collect();
        if nearest == [one] || nearest == [other] {
            return one.max(other);
        }
        let base = nearest[1..].iter().fold(nearest[0], |base, &next| self.join(base, next));
        let texts = [base, one, other].map(|at| self.revisions[at].text.as_str());
        let [base, ours, theirs] = texts.map(str::as_bytes);
        let merge = if self.is_crossed { merge::merge_crossed } else { merge::merge };
        let merged = merge("a.md", base, ours, theirs);
        assert_eq!(merged, merge("a.md", base, theirs, ours), "seed {}", self.seed);
        let merged = merged.unwrap_or_else(|why| panic!("seed {}: {why:?} for {texts:?}", self.seed));
        self.add(String::from_utf8_lossy(&merged).into_owned(), &[one, other])
    }
}

struct User {
    name: &'static str,
    heads: Vec<usize>,
    written: usize,
    /// The line that was deleted last, and the lines that stood above it.
    deleted: Option<(String, Vec<String>)>,
}

impl User {
    fn new(name: &'static str) -> Self {
        Self { name, heads: Vec::new(), written: 0, deleted: None }
    }

    fn head(&self) -> usize {
        self.heads.last().copied().unwrap_or(0)
    }

    fn edit(&mut self, text: &str, rng: &mut Rng) -> String {
        let mut lines: Vec<_> = text.lines().map(str::to_owned).collect();
        let own =
            rng.choice((0..lines.len()).filter(|&at| lines[at].contains(self.name)).collect::<Vec<_>>());
        let end_of_item =
            |at: usize| at + 1 + lines[at + 1..].iter().take_while(|line| is_child(line)).count();
        self.written += 1;
        let new = format!("- [ ] {} task {:03} in wording 0", self.name, self.written);
        match (rng.u8(..8), own) {
            (0, Some(at)) if is_child(&lines[at]) || end_of_item(at) == at + 1 => {
                let line = lines.remove(at);
                self.deleted = Some((line, lines[..at].to_vec())).filter(|(line, _)| !is_child(line));
            }
            (1, _) if self.deleted.is_some() => {
                if let Some((line, above)) = self.deleted.take() {
                    let is_above = |line: &String| {
                        line.starts_with('-') && above.iter().any(|old| label(old) == label(line))
                    };
                    let at = lines.iter().rposition(is_above).map_or(2, end_of_item);
                    lines.insert(at, line);
                }
            }
            (2, Some(at)) if lines[at].contains("[ ]") => lines[at] = lines[at].replace("[ ]", "[x]"),
            (2, Some(at)) => lines[at] = lines[at].replace("[x]", "[ ]"),
            (3, Some(at)) => {
                let start = lines[at].rfind(' ').unwrap_or_default();
                lines[at].replace_range(start.., &format!(" {}", self.written));
            }
            (4, Some(at)) => lines.insert(end_of_item(at), format!("  {new}")),
            (5, _) => {
                let first = lines.iter().position(|line| line == "- first").unwrap_or_default();
                lines.insert(rng.usize(first + 1..=end_of_item(first)), format!("  {new}"));
            }
            (6, _) => {
                let items = (2..lines.len() - 1).filter(|&at| !is_child(&lines[at]));
                lines.insert(rng.choice(items.collect::<Vec<_>>()).unwrap_or(2), new);
            }
            _ => lines.insert(lines.len() - 2, new),
        }
        lines.join("\n") + "\n"
    }

    fn lists(&self, text: &str) -> Lists {
        let (mut lines, mut parent) = (Lists::new(), "");
        for line in text.lines() {
            if line.contains(self.name) {
                let parent = if is_child(line) { parent } else { "" };
                lines.entry((self.name, parent.into())).or_default().push(line.into());
            }
            if !is_child(line) {
                parent = line;
            }
        }
        lines
    }
}

fn is_child(line: &str) -> bool {
    line.starts_with(' ')
}

/// What stays the same when a line is ticked or reworded.
fn label(line: &str) -> &str {
    let text = line.split_once("] ").map_or(line, |(_, text)| text);
    text.split_once(" in ").map_or(text, |(label, _)| label)
}
