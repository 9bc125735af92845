//! Where a graph's boxes and lines go: in rows from top to bottom, with a lane kept free for each long line.

use std::collections::HashMap;

pub(super) const WIDTH: f64 = 156.0;
pub(super) const HEIGHT: f64 = 46.0;
pub(super) const ROW_GAP: f64 = 30.0;
const GAP: f64 = 14.0;
/// More boxes than this go on in the next row.
const ROW_BOXES_MAX: usize = 4;

/// The first slots are the boxes, in their order. The others are the lanes that lines pass through.
pub(super) struct GraphLayout {
    pub slots: Vec<GraphSlot>,
    /// For each edge, the slots that it joins, from its start to its end.
    pub lines: Vec<Vec<usize>>,
    pub width: f64,
    pub height: f64,
}

#[derive(Clone, Copy)]
pub(super) struct GraphSlot {
    /// The horizontal position of the slot's centre.
    pub x: f64,
    pub row: usize,
    width: f64,
}

impl GraphLayout {
    /// The edges are pairs of boxes, and form no cycle.
    pub fn new(boxes: usize, edges: &[(usize, usize)]) -> Self {
        let mut slots: Vec<_> =
            rows(boxes, edges).into_iter().map(|row| GraphSlot { x: 0.0, row, width: WIDTH }).collect();
        let mut lanes = HashMap::new();
        let mut line = |&(from, to): &(usize, usize)| {
            // Edges that fan out or in share their lanes, which keeps the graph narrow.
            let fans_out = edges.iter().filter(|edge| edge.0 == from).count()
                > edges.iter().filter(|edge| edge.1 == to).count();
            let mut line = vec![from];
            for row in slots[from].row + 1..slots[to].row {
                line.push(*lanes.entry((row, fans_out, if fans_out { from } else { to })).or_insert_with(
                    || {
                        slots.push(GraphSlot { x: 0.0, row, width: 0.0 });
                        slots.len() - 1
                    },
                ));
            }
            line.push(to);
            line
        };
        let lines = edges.iter().map(&mut line).collect();
        let mut layout = Self { slots, lines, width: 0.0, height: 0.0 };
        layout.spread();
        layout
    }

    /// Whether nothing lies to the right of a slot in its row.
    pub fn is_last_in_row(&self, slot: usize) -> bool {
        let own = self.slots[slot];
        !self.slots.iter().any(|other| other.row == own.row && other.x > own.x)
    }

    /// Draws each slot towards those that it is joined to: down the rows, up, and down again.
    fn spread(&mut self) {
        let count = self.slots.iter().map(|slot| slot.row + 1).max().unwrap_or(0);
        let mut above = vec![Vec::new(); self.slots.len()];
        let mut below = vec![Vec::new(); self.slots.len()];
        for pair in self.lines.iter().flat_map(|line| line.windows(2)) {
            below[pair[0]].push(pair[1]);
            above[pair[1]].push(pair[0]);
        }
        let down = (0..count).map(|row| (row, &above));
        let up = (0..count).rev().map(|row| (row, &below));
        for (row, joined) in down.clone().chain(up).chain(down) {
            let preference = |slot: usize| match joined[slot].len() {
                0 => self.slots[slot].x,
                count => joined[slot].iter().map(|other| self.slots[*other].x).sum::<f64>() / count as f64,
            };
            let members = (0..self.slots.len()).filter(|slot| self.slots[*slot].row == row);
            let mut preferred: Vec<_> = members.map(|slot| (slot, preference(slot))).collect();
            preferred
                .sort_by(|a, b| a.1.total_cmp(&b.1).then(self.slots[a.0].x.total_cmp(&self.slots[b.0].x)));
            self.pack(&preferred);
        }
        let left = self.slots.iter().map(|slot| slot.x - slot.width / 2.0).fold(f64::INFINITY, f64::min);
        self.slots.iter_mut().for_each(|slot| slot.x = (slot.x - left).round());
        self.width = self.slots.iter().map(|slot| slot.x + slot.width / 2.0).fold(0.0, f64::max);
        self.height = (count as f64 * (HEIGHT + ROW_GAP) - ROW_GAP).max(0.0);
    }

    /// Puts a row's slots as near to their preferred positions as they can be without overlapping. Slots that would
    /// overlap move as one block.
    fn pack(&mut self, preferred: &[(usize, f64)]) {
        let (mut groups, mut end): (Vec<(f64, usize)>, _) = (Vec::new(), 0.0);
        for &(slot, preference) in preferred {
            let slot = &mut self.slots[slot];
            (slot.x, end) = (end + slot.width / 2.0, end + slot.width + GAP);
            let mut shift = preference - slot.x;
            let mut size = 1;
            while let Some((other, others)) = groups.pop_if(|(other, _)| *other > shift) {
                shift = (shift * size as f64 + other * others as f64) / (size + others) as f64;
                size += others;
            }
            groups.push((shift, size));
        }
        let shifts = groups.into_iter().flat_map(|(shift, size)| std::iter::repeat_n(shift, size));
        preferred.iter().zip(shifts).for_each(|((slot, _), shift)| self.slots[*slot].x += shift);
    }
}

impl GraphSlot {
    pub fn top(self) -> f64 {
        self.row as f64 * (HEIGHT + ROW_GAP)
    }
}

/// Each box's row: the first one with room, below everything that leads to it.
fn rows(boxes: usize, edges: &[(usize, usize)]) -> Vec<usize> {
    let mut rows: Vec<Option<usize>> = vec![None; boxes];
    let first_free = |rows: &[Option<usize>], node| {
        let below = edges
            .iter()
            .filter(|edge| edge.1 == node)
            .try_fold(0, |row, edge| Some(row.max(rows[edge.0]? + 1)))?;
        (below..).find(|row| rows.iter().filter(|other| **other == Some(*row)).count() < ROW_BOXES_MAX)
    };
    while let Some((node, row)) = (0..boxes)
        .filter(|node| rows[*node].is_none())
        .find_map(|node| Some((node, first_free(&rows, node)?)))
    {
        rows[node] = Some(row);
    }
    rows.into_iter().map(Option::unwrap_or_default).collect()
}
