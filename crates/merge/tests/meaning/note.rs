//! A random note as a tree, and the edits that people make to it.

use std::fmt::{self, Display, Formatter};

use fastrand::Rng;

const WORDS: &str = "the a of to and we it for with on plan road paint call buy read write send green late \
    early train letter garden window river budget Monday kitchen [[Home]] `code` $x$ **bold** #idea";

#[derive(Clone)]
pub struct Note {
    /// A property with several values is a list.
    properties: Vec<(String, Vec<String>)>,
    has_flow_lists: bool,
    root: Node,
}

#[derive(Clone)]
struct Node {
    kind: Kind,
    /// The first is a label such as `Qx7Ab2`, which no other line has and no edit changes.
    words: Vec<String>,
    is_done: bool,
    children: Vec<Node>,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Root,
    Section,
    Paragraph,
    List,
    Item,
    Table,
    Row,
    Callout,
    Code,
    Line,
}

impl Note {
    pub fn random(rng: &mut Rng) -> Self {
        let properties = ["title", "tags", "status", "aliases"].map(|key| (key.into(), vec![label(rng)]));
        let properties = properties[..rng.usize(2..=4)].to_vec();
        Self { properties, has_flow_lists: rng.bool(), root: Node::random(Kind::Root, rng, 0) }
    }

    pub fn edit(&mut self, rng: &mut Rng) {
        let before = self.to_string();
        while self.to_string() == before {
            if rng.u8(..5) == 0 { self.edit_properties(rng) } else { self.root.edit(rng) }
        }
    }

    fn edit_properties(&mut self, rng: &mut Rng) {
        let at = rng.usize(..self.properties.len());
        let is_last = self.properties.len() == 1;
        let (key, values) = &mut self.properties[at];
        match rng.u8(..8) {
            0..=1 => self.properties.push((label(rng), vec![label(rng)])),
            2 if !is_last => drop(self.properties.remove(at)),
            3 if is_list(key) => drop(values.pop()),
            _ if is_list(key) => values.push(label(rng)),
            _ => values[0] = label(rng),
        }
    }
}

impl Node {
    fn random(kind: Kind, rng: &mut Rng, depth: usize) -> Self {
        let length = match kind {
            Kind::Paragraph => rng.usize(8..20),
            Kind::Table | Kind::Row => 2,
            _ => rng.usize(1..5),
        };
        let words = [label(rng)].into_iter().chain((0..length).map(|_| word(rng))).collect();
        let mut node = Self { kind, words, is_done: false, children: Vec::new() };
        let count = match kind {
            Kind::Root => rng.usize(1..=2),
            Kind::Item if depth > 4 || rng.u8(..3) > 0 => 0,
            _ => rng.usize(1..=3),
        };
        node.children = (0..count).filter_map(|_| node.new_child(rng, depth)).collect();
        node
    }

    fn child_kinds(&self) -> &'static [Kind] {
        use Kind::*;
        match self.kind {
            Root => &[Section],
            Section => &[Paragraph, Paragraph, List, List, Table, Callout, Code],
            List | Item => &[Item],
            Table => &[Row],
            Callout | Code => &[Line],
            Paragraph | Row | Line => &[],
        }
    }

    fn new_child(&self, rng: &mut Rng, depth: usize) -> Option<Self> {
        let mut child = Self::random(*rng.choice(self.child_kinds())?, rng, depth + 1);
        if child.kind == Kind::Row {
            child.words.resize_with(self.words.len(), || word(rng));
        }
        Some(child)
    }

    fn edit(&mut self, rng: &mut Rng) {
        let action = rng.u8(..20);
        let node = self.pick(rng, |_| true).expect("there is a root");
        let count = node.children.len();
        match action {
            0..=5 => {
                let at = rng.usize(1..node.words.len());
                node.words[at] = word(rng);
            }
            6..=8 => node.is_done = !node.is_done,
            9..=14 => {
                let at = if rng.bool() { count } else { rng.usize(..=count) };
                let child = node.new_child(rng, 4);
                node.children.splice(at..at, child);
            }
            15..=16 if count > 0 => drop(node.children.remove(rng.usize(..count))),
            17..=18 if count > 0 && !matches!(node.kind, Kind::Table | Kind::Code | Kind::Callout) => {
                let moved = node.children.remove(rng.usize(..count));
                if let Some(target) = self.pick(rng, |node| node.child_kinds().contains(&moved.kind)) {
                    target.children.insert(rng.usize(..=target.children.len()), moved);
                }
            }
            19 if node.kind == Kind::Table => {
                node.words.push(word(rng));
                node.children.iter_mut().for_each(|row| row.words.push(word(rng)));
            }
            _ => {}
        }
    }

    /// Any one of the nodes that fit, each as likely as the next.
    fn pick(&mut self, rng: &mut Rng, fits: impl Fn(&Self) -> bool) -> Option<&mut Self> {
        let (mut paths, mut waiting) = (Vec::new(), vec![(Vec::new(), &*self)]);
        while let Some((path, node)) = waiting.pop() {
            waiting.extend(
                node.children.iter().enumerate().map(|(at, child)| ([&path[..], &[at]].concat(), child)),
            );
            paths.extend(fits(node).then_some(path));
        }
        Some(rng.choice(paths)?.into_iter().fold(self, |node, at| &mut node.children[at]))
    }

    fn write(&self, out: &mut Formatter, margin: &str) -> fmt::Result {
        let (text, cells) = (self.words.join(" "), self.words.join(" | "));
        match self.kind {
            Kind::Root => Ok(()),
            Kind::List if self.children.is_empty() => Ok(()),
            Kind::List => writeln!(out),
            Kind::Section => writeln!(out, "\n## {text}"),
            Kind::Paragraph => writeln!(out, "\n{text}"),
            Kind::Item => writeln!(out, "{margin}- [{}] {text}", if self.is_done { 'x' } else { ' ' }),
            Kind::Table => writeln!(out, "\n| {cells} |\n|{}", "---|".repeat(self.words.len())),
            Kind::Row => writeln!(out, "| {cells} |"),
            Kind::Callout => writeln!(out, "\n> [!note] {text}"),
            Kind::Code => writeln!(out, "\n```\n{text}"),
            Kind::Line => writeln!(out, "{margin}{text}"),
        }?;
        let margin = match self.kind {
            Kind::Item => format!("{margin}\t"),
            Kind::Callout => "> ".into(),
            _ => String::new(),
        };
        self.children.iter().try_for_each(|child| child.write(out, &margin))?;
        if self.kind == Kind::Code { writeln!(out, "```") } else { Ok(()) }
    }
}

impl Display for Note {
    fn fmt(&self, out: &mut Formatter) -> fmt::Result {
        writeln!(out, "---")?;
        for (key, values) in &self.properties {
            match &values[..] {
                [value] if !is_list(key) => writeln!(out, "{key}: {value}")?,
                [_, ..] if !self.has_flow_lists => writeln!(out, "{key}:\n  - {}", values.join("\n  - "))?,
                _ => writeln!(out, "{key}: [{}]", values.join(", "))?,
            }
        }
        writeln!(out, "---")?;
        self.root.write(out, "")
    }
}

fn is_list(key: &str) -> bool {
    matches!(key, "tags" | "aliases")
}

fn label(rng: &mut Rng) -> String {
    ['Q'].into_iter().chain((0..5).map(|_| rng.alphanumeric())).collect()
}

fn word(rng: &mut Rng) -> String {
    rng.choice(WORDS.split(' ').collect::<Vec<_>>()).unwrap_or_default().into()
}
