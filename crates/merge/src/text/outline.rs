//! The lines of a note's body, each with its place in the Markdown.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag, TagEnd};

use super::words::words;
use crate::{Declined, MAX_DEPTH};

/// The parser holds a node for each sign that may be Markdown, so this bounds its memory.
const MAX_SIGNS: usize = 2_000_000;

/// Blank lines. They are spacing between the other lines, since nothing tells one of them from the next.
pub(super) type Gap<'a> = &'a [&'a str];

pub(super) struct Outline<'a> {
    /// The lines that are not blank.
    pub lines: Vec<Line<'a>>,
    tail: Gap<'a>,
}

pub(super) struct Line<'a> {
    pub text: &'a str,
    pub above: Gap<'a>,
    pub kind: Kind,
    /// The first line of the list item, callout, table or verbatim block that holds this one.
    pub parent: Option<usize>,
    /// The nearest heading above.
    pub section: Option<usize>,
    /// What this line stands under: its parent, the line that introduces its list, or the heading that spans it.
    pub holder: Option<usize>,
    /// A digest of the words of all its holders. Unlike a line number, it can be compared between versions.
    pub context: u64,
    /// How many quotes hold this line.
    pub quotes: usize,
    /// The columns that leading white space and quote marks take up.
    pub indent: usize,
    opens_quote: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Kind {
    Text,
    Item,
    Heading(usize),
    Rule,
    Callout,
    /// A line of a table, with how many more cells it has than the header.
    Row(isize),
    /// Code or a formula.
    Verbatim,
    /// A comment or HTML.
    Raw,
}

impl<'a> Outline<'a> {
    pub(super) fn parse(all: &'a [&'a str]) -> Result<Self, Declined> {
        let (mut lines, mut starts) = (Vec::new(), Vec::new());
        let (mut offset, mut gap_start) = (0, 0);
        for (number, &text) in all.iter().enumerate() {
            if !text.trim_start_matches(is_margin).is_empty() {
                lines.push(Line::new(text, &all[gap_start..number]));
                starts.push(offset);
                gap_start = number + 1;
            }
            offset += text.len() + 1;
        }
        let mut outline = Self { lines, tail: &all[gap_start..] };
        outline.mark_blocks(&all.join("\n"), &starts)?;
        outline.mark_obsidian_blocks();
        outline.mark_sections();
        Ok(outline)
    }

    /// The blank lines above a line, or at the end of the note for the number after the last line.
    pub(super) fn gap(&self, number: usize) -> Gap<'a> {
        self.lines.get(number).map_or(self.tail, |line| line.above)
    }

    /// Whether the line stands directly below another.
    pub(super) fn is_tight(&self, number: usize) -> bool {
        (1..self.lines.len()).contains(&number) && self.gap(number).is_empty()
    }

    /// For each line, the first of the lines around it that no blank line or heading parts from it.
    pub(super) fn blocks(&self) -> Vec<usize> {
        let mut first = 0;
        let blocks = (0..self.lines.len()).map(|number| {
            if !self.is_tight(number) || self.lines[number - 1..=number].iter().any(Line::is_heading) {
                first = number;
            }
            first
        });
        blocks.collect()
    }

    /// How deep in the note a line stands. A shallower line put above it would part it from what holds it.
    pub(super) fn depth(&self, number: usize) -> usize {
        const BELOW_HEADINGS: usize = 10;
        let line = &self.lines[number];
        match (line.kind, line.parent) {
            (Kind::Heading(level), _) if line.is_heading() => level,
            (Kind::Row(_) | Kind::Verbatim | Kind::Raw, Some(parent)) if self.lines[parent].is_block() => {
                BELOW_HEADINGS + self.lines[parent].indent + 1
            }
            _ => BELOW_HEADINGS + line.indent.saturating_sub(2 * usize::from(line.opens_quote)),
        }
    }

    fn mark_blocks(&mut self, text: &str, starts: &[usize]) -> Result<(), Declined> {
        if text.len() > MAX_SIGNS && text.bytes().filter(u8::is_ascii_punctuation).count() > MAX_SIGNS {
            return Err(Declined::TooLarge);
        }
        let mut depth = 0;
        for (event, range) in Parser::new_ext(text, Options::ENABLE_TABLES).into_offset_iter() {
            match event {
                Event::Start(Tag::Item | Tag::BlockQuote(_)) => depth += 1,
                Event::End(TagEnd::Item | TagEnd::BlockQuote(_)) => depth -= 1,
                Event::Start(Tag::Heading { .. } | Tag::CodeBlock(_) | Tag::HtmlBlock | Tag::Table(_))
                | Event::Rule => {}
                _ => continue,
            }
            if depth > MAX_DEPTH {
                return Err(Declined::TooDeep);
            }
            // The parser's ranges can reach into the margins of the lines around a block.
            let source = &text[range.clone()];
            let start = range.end - source.trim_start_matches(is_margin).len();
            let end = range.start + source.trim_end_matches(is_margin).len();
            if start < end {
                let first = starts.partition_point(|&line| line <= start).saturating_sub(1);
                self.mark(&event, first..starts.partition_point(|&line| line < end));
            }
        }
        Ok(())
    }

    fn mark(&mut self, event: &Event, block: Range<usize>) {
        let first = block.start;
        let Some((head, rest)) = self.lines[block.clone()].split_first_mut() else { return };
        match event {
            Event::Rule => head.kind = Kind::Rule,
            // An underlined heading stays plain text, because any line put above it becomes a part of it.
            Event::Start(Tag::Heading { level, .. }) if rest.is_empty() => {
                head.kind = Kind::Heading(*level as usize);
            }
            Event::Start(Tag::Item) => {
                head.kind = Kind::Item;
                // Obsidian's editor shows a line as part of an item only if it is indented.
                let inside = rest.iter_mut().filter(|line| line.indent > head.indent);
                inside.for_each(|line| line.parent = Some(first));
            }
            Event::Start(Tag::BlockQuote(_)) => {
                head.opens_quote = true;
                if head.text.trim_start_matches(is_margin).starts_with("[!") {
                    head.kind = Kind::Callout;
                    rest.iter_mut().for_each(|line| line.parent = Some(first));
                }
                self.lines[block].iter_mut().for_each(|line| line.quotes += 1);
            }
            Event::Start(Tag::Table(columns)) => {
                self.enclose(block.clone(), Kind::Row(0));
                for line in &mut self.lines[block] {
                    line.kind = Kind::Row(line.cells().count() as isize - columns.len() as isize);
                }
            }
            Event::Start(Tag::CodeBlock(CodeBlockKind::Indented)) => {
                self.lines[block].iter_mut().for_each(|line| line.kind = Kind::Verbatim);
            }
            Event::Start(Tag::CodeBlock(_)) => self.enclose(block, Kind::Verbatim),
            Event::Start(Tag::HtmlBlock) => self.enclose(block, Kind::Raw),
            _ => {}
        }
    }

    /// Formulas and comments that span lines, which CommonMark does not know.
    fn mark_obsidian_blocks(&mut self) {
        for (fence, kind) in [("$$", Kind::Verbatim), ("%%", Kind::Raw)] {
            let is_fence = |line: &Line| {
                let outside_code = line.text.split('`').step_by(2);
                line.kind != Kind::Verbatim
                    && line.text.contains(fence)
                    && outside_code.map(|text| text.matches(fence).count()).sum::<usize>() % 2 == 1
            };
            let fences: Vec<_> = (0..self.lines.len()).filter(|&at| is_fence(&self.lines[at])).collect();
            for pair in fences.chunks(2) {
                self.enclose(pair[0]..pair.get(1).map_or(self.lines.len(), |last| last + 1), kind);
            }
        }
    }

    fn mark_sections(&mut self) {
        let (mut section, mut introduction) = (None, None);
        let mut digests = vec![None; self.lines.len()];
        for number in 0..self.lines.len() {
            let line = &self.lines[number];
            let holder = match line.kind {
                _ if line.is_heading() => std::iter::successors(section, |&at: &usize| self.lines[at].holder)
                    .find(|&at| self.depth(at) < self.depth(number)),
                Kind::Item => line.parent.or(introduction),
                _ => line.parent.or(section),
            };
            let context = holder.map_or(0, |at: usize| {
                *digests[at].get_or_insert_with(|| {
                    let mut hasher = DefaultHasher::new();
                    self.lines[at].context.hash(&mut hasher);
                    words(self.lines[at].text).for_each(|word| word.hash(&mut hasher));
                    hasher.finish()
                })
            });
            let line = &mut self.lines[number];
            (line.section, line.holder, line.context) = (section, holder, context);
            if line.kind != Kind::Item && line.parent.is_none() {
                introduction = Some(number);
            }
            if line.is_heading() {
                section = Some(number);
            }
        }
    }

    fn enclose(&mut self, block: Range<usize>, kind: Kind) {
        for number in block.clone() {
            let line = &mut self.lines[number];
            line.kind = kind;
            if number > block.start {
                line.parent = line.parent.max(Some(block.start));
            }
        }
    }
}

impl<'a> Line<'a> {
    fn new(text: &'a str, above: Gap<'a>) -> Self {
        let margin = text.chars().take_while(|&letter| is_margin(letter));
        let indent =
            margin.fold(0, |column, letter| if letter == '\t' { column / 4 * 4 + 4 } else { column + 1 });
        Self {
            text,
            above,
            kind: Kind::Text,
            parent: None,
            section: None,
            holder: None,
            context: 0,
            quotes: 0,
            indent,
            opens_quote: false,
        }
    }

    /// Whether it begins a section of the note itself.
    pub(super) fn is_heading(&self) -> bool {
        matches!(self.kind, Kind::Heading(_)) && self.parent.is_none() && self.quotes == 0
    }

    /// Whether it is of a kind that makes sense only together with the lines that it holds.
    pub(super) fn is_block(&self) -> bool {
        matches!(self.kind, Kind::Callout | Kind::Row(_) | Kind::Verbatim | Kind::Raw)
    }

    pub(super) fn cells(&self) -> impl Iterator<Item = &'a str> {
        let row = self.text.trim_start_matches(is_margin).trim_end();
        let row = row.strip_prefix('|').unwrap_or(row);
        let mut previous = ' ';
        let is_border = move |letter| std::mem::replace(&mut previous, letter) != '\\' && letter == '|';
        row.split_terminator(is_border).map(str::trim)
    }
}

pub(super) fn is_margin(letter: char) -> bool {
    matches!(letter, ' ' | '\t' | '\r' | '\n' | '>')
}
