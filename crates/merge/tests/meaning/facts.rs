//! What a note says, as read by other parsers than the ones that the merge uses.

use std::collections::{BTreeMap, BTreeSet};

use comrak::nodes::{AstNode, NodeValue};
use yaml_rust2::{Yaml, YamlLoader};

#[derive(Default)]
pub struct Facts {
    /// By the label of a line or the key of a property, and by what is said of it.
    values: BTreeMap<(String, String), String>,
    /// The labels of the lines, from top to bottom.
    order: Vec<String>,
}

impl Facts {
    pub fn read(text: &str) -> Result<Self, String> {
        let mut facts = Self::default();
        let (yaml, body) =
            text.strip_prefix("---\n").and_then(|rest| rest.split_once("---\n")).ok_or("no head")?;
        facts.read_properties(yaml)?;

        let (arena, mut options) = (comrak::Arena::new(), comrak::Options::default());
        options.extension.table = true;
        let lines: Vec<_> = body.lines().collect();
        let mut section = String::new();
        for node in comrak::parse_document(&arena, body, &options).descendants() {
            let span = node.data().sourcepos;
            let own = &lines[span.start.line.saturating_sub(1)..span.end.line.min(lines.len())];
            let (kind, own) = match &node.data().value {
                NodeValue::Heading(_) => ("heading", own),
                NodeValue::Paragraph => ("text", own),
                NodeValue::TableRow(_) => ("row", own),
                NodeValue::CodeBlock(_) => ("code", own),
                _ => continue,
            };
            let holder = holder(node, &lines);
            for (number, line) in own.iter().filter(|line| **line != "```").enumerate() {
                let label = label(line).ok_or_else(|| format!("a stray line: {line:?}"))?;
                if kind == "heading" {
                    section = label.into();
                }
                // What a further line of a paragraph or of code belongs to is its first line.
                let first = own.iter().find_map(|line| self::label(line)).filter(|_| number > 0);
                let place = format!("{kind} in {}", first.or(holder).unwrap_or(&section));
                facts.read_line(label, line, if kind == "heading" { kind } else { &place })?;
            }
        }
        Ok(facts)
    }

    fn read_properties(&mut self, yaml: &str) -> Result<(), String> {
        let documents = YamlLoader::load_from_str(yaml).map_err(|error| error.to_string())?;
        for (key, value) in documents.first().and_then(Yaml::as_hash).into_iter().flatten() {
            let key = key.as_str().ok_or("a strange key")?;
            match value {
                Yaml::Array(items) => {
                    self.add(key, "value", "a list")?;
                    items.iter().try_for_each(|item| self.add(key, &format!("{item:?}"), "listed"))?;
                }
                _ => self.add(key, "value", &format!("{value:?}"))?,
            }
        }
        Ok(())
    }

    fn read_line(&mut self, label: &str, line: &str, place: &str) -> Result<(), String> {
        self.order.push(label.into());
        self.add(label, "place", place)?;
        let (sign, words) = line.split_once(label).unwrap_or_default();
        self.add(label, "sign", sign.trim())?;
        let words = words.split(' ').filter(|word| !matches!(*word, "" | "|"));
        words.enumerate().try_for_each(|(number, word)| self.add(label, &format!("word {number}"), word))
    }

    fn add(&mut self, subject: &str, aspect: &str, value: &str) -> Result<(), String> {
        match self.values.insert((subject.into(), aspect.into()), value.into()) {
            None => Ok(()),
            Some(_) => Err(format!("{subject} is there twice")),
        }
    }

    /// Each fact must be as the side that changed it has it, and lines in one place must keep their order.
    pub fn is_merge_of(&self, versions: &[Self; 3]) -> Result<(), String> {
        let keys: BTreeSet<_> = versions.iter().chain([self]).flat_map(|facts| facts.values.keys()).collect();
        for key in keys {
            let meant = meant(versions.each_ref().map(|facts| facts.values.get(key)));
            if meant != Some(self.values.get(key)) {
                return Err(format!("{key:?} is {:?}, and was meant to be {meant:?}", self.values.get(key)));
            }
        }
        let pairs = || self.order.iter().flat_map(|one| self.order.iter().map(move |other| (one, other)));
        let orders = |one, other| versions.each_ref().map(|facts| facts.is_above(one, other));
        let differ = |orders: [_; 3]| orders.contains(&Some(true)) && orders.contains(&Some(false));
        let reordered: BTreeSet<_> =
            pairs().filter(|&(one, other)| differ(orders(one, other))).map(|(one, _)| one).collect();
        for (one, other) in pairs().filter(|(one, other)| self.is_above(one, other) == Some(true)) {
            let is_wrong = match orders(one, other) {
                [Some(base), Some(ours), Some(theirs)] => meant([base, ours, theirs]) == Some(false),
                // A line that is new in a place cannot stay beside both of two lines that the other side parted.
                [_, ours, theirs] => {
                    ours.or(theirs) == Some(false) && !reordered.contains(one) && !reordered.contains(other)
                }
            };
            if is_wrong {
                return Err(format!("{one} is above {other}"));
            }
        }
        Ok(())
    }

    /// None unless the two lines are in one place.
    fn is_above(&self, one: &str, other: &str) -> Option<bool> {
        let place = |label: &str| self.values.get(&(label.into(), "place".into()))?.rsplit(' ').next();
        let position = |label: &str| self.order.iter().position(|line| line == label);
        (one != other && place(one)? == place(other)?).then(|| position(one) < position(other))
    }
}

/// None if the sides disagree, in which case no merge is right.
fn meant<T: PartialEq>([base, ours, theirs]: [T; 3]) -> Option<T> {
    if ours == base { Some(theirs) } else { (theirs == base || theirs == ours).then_some(ours) }
}

/// The label of the list item, quote or table that holds a block and does not begin with it.
fn holder<'a>(node: &'a AstNode<'a>, lines: &[&'a str]) -> Option<&'a str> {
    let start = |node: &AstNode| node.data().sourcepos.start.line;
    let holds = |outer: &&AstNode| {
        matches!(outer.data().value, NodeValue::Item(_) | NodeValue::BlockQuote | NodeValue::Table(_))
            && start(outer) != start(node)
    };
    label(lines[start(node.ancestors().find(holds)?) - 1])
}

fn label(line: &str) -> Option<&str> {
    line.split_whitespace().find(|word| word.starts_with('Q'))
}
