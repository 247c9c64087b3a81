//! Chooses the blank lines between the merged lines.

use super::outline::{Gap, Kind};
use super::versions::{Id, Version, Versions};
use crate::changed_side;

/// All lines of the merged body.
pub(super) fn lay_out<'a>(versions: &'a Versions<'a>, order: &[Id]) -> Vec<&'a str> {
    let spacing = Spacing(versions.all().map(|version| Joints::new(versions, version)), versions);
    let (mut lines, mut above) = (Vec::new(), None);
    for below in order.iter().copied().map(Some).chain([None]) {
        lines.extend(spacing.between(above, below));
        lines.extend(below.and_then(|id| versions.texts[id].as_deref()));
        above = below;
    }
    lines
}

/// Where two lines meet in one version, once the deleted ones are gone. `None` is an end of the note.
#[derive(Clone, Copy)]
struct Joint<'a> {
    above: Option<Id>,
    gap: Gap<'a>,
    below: Option<Id>,
    /// The gap above the lines that were deleted here, which their deletion may have left behind.
    leftover: Option<Gap<'a>>,
}

struct Joints<'a> {
    joints: Vec<Joint<'a>>,
    /// For each id, the position of the joint above it.
    positions: Vec<Option<usize>>,
}

impl<'a> Joints<'a> {
    fn new(versions: &Versions, version: &Version<'a>) -> Self {
        let mut this = Self { joints: Vec::new(), positions: vec![None; versions.texts.len()] };
        let (mut above, mut earlier) = (None, None);
        for (number, below) in version.ids.iter().copied().map(Some).chain([None]).enumerate() {
            // Of the gaps around deleted lines the widest remains, but the ends of the note keep their own.
            let leftover = earlier.take();
            let gap = match leftover {
                Some(gap) if above.is_none() => gap,
                Some(gap) if below.is_some() => wider(gap, version.outline.gap(number)),
                _ => version.outline.gap(number),
            };
            match below {
                Some(id) if !versions.remains(id) => earlier = Some(gap),
                _ => {
                    below.into_iter().for_each(|id| this.positions[id] = Some(this.joints.len()));
                    this.joints.push(Joint { above, gap, below, leftover });
                    above = below;
                }
            }
        }
        this
    }

    fn over(&self, line: Option<Id>) -> Option<Joint<'a>> {
        Some(self.joints[line.map_or(Some(self.joints.len() - 1), |id| self.positions[id])?])
    }

    fn under(&self, line: Option<Id>) -> Option<Joint<'a>> {
        Some(self.joints[line.map_or(Some(0), |id| Some(self.positions[id]? + 1))?])
    }

    fn between(&self, above: Option<Id>, below: Option<Id>) -> Option<Gap<'a>> {
        self.over(below).filter(|joint| joint.above == above).map(|joint| joint.gap)
    }
}

struct Spacing<'a>([Joints<'a>; 3], &'a Versions<'a>);

impl<'a> Spacing<'a> {
    fn between(&self, above: Option<Id>, below: Option<Id>) -> Gap<'a> {
        let [base, ours, theirs] = &self.0;
        match self.0.each_ref().map(|joints| joints.between(above, below)) {
            [old, Some(ours), Some(theirs)] => merge(old, ours, theirs),
            [_, Some(gap), None] => self.with_change_by(theirs, gap, below),
            [_, None, Some(gap)] => self.with_change_by(ours, gap, below),
            _ => {
                // The lines meet for the first time, so each brings the gap that its writer gave it.
                let written = |joint: &dyn Fn(&Joints<'a>) -> Option<Joint<'a>>| {
                    let is_new = |joint: &Joint| base.between(joint.above, joint.below).is_none();
                    [ours, theirs].into_iter().filter_map(joint).max_by_key(is_new)
                };
                let (upper, lower) = (written(&|side| side.under(above)), written(&|side| side.over(below)));
                if self.are_items(above, below) {
                    // The gap around a list says nothing about the gaps in it.
                    let inside =
                        [upper, lower].into_iter().flatten().filter(|at| self.are_items(at.above, at.below));
                    let inside: Vec<_> = inside.collect();
                    if inside.len() < 2 {
                        return inside.first().map_or(&[], |joint| joint.gap);
                    }
                }
                match (upper, lower) {
                    (Some(upper), _) if above.is_none() => upper.gap,
                    (Some(upper), Some(lower)) if upper.below.is_some() && below.is_some() => {
                        let old = base.over(upper.below).or(base.under(lower.above));
                        match lower.above {
                            Some(_) => merge(old.map(|joint| joint.gap), upper.gap, lower.gap),
                            None => upper.gap,
                        }
                    }
                    (_, lower) => lower.map_or(&[], |joint| joint.gap),
                }
            }
        }
    }

    fn are_items(&self, above: Option<Id>, below: Option<Id>) -> bool {
        let line = |id: Id| self.1.all().into_iter().find_map(|version| version.line(id));
        [above, below].into_iter().all(|id| id.and_then(line).is_some_and(|line| line.kind == Kind::Item))
    }

    /// One side put a line into a gap that the other widened or closed.
    fn with_change_by(&self, other: &Joints<'a>, gap: Gap<'a>, below: Option<Id>) -> Gap<'a> {
        match (self.0[0].over(below), other.over(below)) {
            (Some(old), Some(new)) if old.above == new.above && old.leftover != Some(new.gap) => {
                merge(Some(old.gap), gap, new.gap)
            }
            _ => gap,
        }
    }
}

fn merge<'a>(base: Option<Gap<'a>>, ours: Gap<'a>, theirs: Gap<'a>) -> Gap<'a> {
    changed_side([base, Some(ours), Some(theirs)]).flatten().unwrap_or_else(|| wider(ours, theirs))
}

/// A line that is empty ends a quote, and so parts more than any number of lines with only a `>`.
fn wider<'a>(one: Gap<'a>, other: Gap<'a>) -> Gap<'a> {
    // Only the ends of a gap are read, since one gap may be compared with many.
    let ends_quote = |gap: Gap| [gap.first(), gap.last()].iter().flatten().any(|line| !line.contains('>'));
    std::cmp::max_by_key(one, other, |gap| (ends_quote(gap), gap.len()))
}
