//! Chooses the changes that `exit after` lets through.
//!
//! Each action takes its first changes in key order. One that needs a change that was not taken has to wait,
//! and the next in order takes its place.

use std::collections::{BTreeSet, HashMap, VecDeque};

use super::Changes;
use super::constraints::{contested_uniques, fingerprint, references};
use crate::model::{Operation, Result};
use crate::spill::Spool;

/// For each table and action, how many changes it may make.
pub type Quotas = [Option<usize>; 3];

/// For each table, the changes that go ahead and those that are deferred. Parents come first in `tables`.
pub fn within_limits<'a>(tables: &[Changes<'a>], quotas: &[Quotas]) -> Result<Vec<(Changes<'a>, [Spool; 3])>> {
    let mut groups = Vec::new();
    for (table, quotas) in tables.iter().zip(quotas) {
        for (rows, quota) in table.rows.iter().zip(quotas) {
            let start = groups.last().map_or(0, |group: &Group| group.end);
            let quota = quota.unwrap_or(usize::MAX).min(rows.rows());
            groups.push(Group { start, next: start + quota, end: start + rows.rows(), quota });
        }
    }
    let mut selection = Selection { groups, needs: HashMap::new(), needed_by: HashMap::new(), waiting: Vec::new() };
    if selection.groups.iter().any(|group| group.next < group.end) {
        selection.find_needs(tables)?;
        selection.settle();
    }
    let split = |(index, table): (usize, &Changes<'a>)| {
        let (mut chosen, mut deferred) = (table.clone(), <[Spool; 3]>::default());
        for (operation, rows) in table.rows.iter().enumerate() {
            let group = &selection.groups[3 * index + operation];
            if group.next < group.end
                || selection.waiting.get(group.start..group.end).is_some_and(|waiting| waiting.contains(&true))
            {
                chosen.rows[operation] =
                    rows.filter(|_, _, position| selection.is_taken(group, group.start + position))?;
                deferred[operation] =
                    rows.filter(|_, _, position| !selection.is_taken(group, group.start + position))?;
            }
        }
        Ok((chosen, deferred))
    };
    tables.iter().enumerate().map(split).collect()
}

/// The numbers of one action's changes. Those before `next` have had their turn.
struct Group {
    start: usize,
    next: usize,
    end: usize,
    quota: usize,
}

struct Selection {
    /// Three for each table.
    groups: Vec<Group>,
    needs: HashMap<usize, Vec<usize>>,
    needed_by: HashMap<usize, Vec<usize>>,
    waiting: Vec<bool>,
}

impl Selection {
    fn is_taken(&self, group: &Group, change: usize) -> bool {
        change < group.next && self.waiting.get(change) != Some(&true)
    }

    fn group_of(&self, change: usize) -> usize {
        self.groups.partition_point(|group| group.end <= change)
    }

    fn goes_ahead(&self, change: usize) -> bool {
        self.is_taken(&self.groups[self.group_of(change)], change)
    }

    fn has_what_it_needs(&self, change: usize) -> bool {
        self.needs.get(&change).is_none_or(|needs| needs.iter().all(|need| self.goes_ahead(*need)))
    }

    fn find_needs(&mut self, tables: &[Changes]) -> Result<()> {
        for (index, table) in tables.iter().enumerate() {
            for columns in contested_uniques(table.plan) {
                self.link(tables, (index, &columns, true), (index, &columns, false))?;
            }
        }
        for key in references(tables) {
            self.link(tables, (key.child, &key.columns, true), (key.parent, &key.parent_columns, true))?;
            self.link(tables, (key.parent, &key.parent_columns, false), (key.child, &key.columns, false))?;
        }
        Ok(())
    }

    /// Notes that each change of `needing` needs those of `needed` with the same value. Each side is a table,
    /// its columns, and whether the changes meant are those that take a value or those that free one.
    fn link(
        &mut self,
        tables: &[Changes],
        needing: (usize, &[usize], bool),
        needed: (usize, &[usize], bool),
    ) -> Result<()> {
        let changes = |(table, columns, takes): (usize, &[usize], bool)| {
            let mut found = Vec::new();
            let note = |operation: Operation, position, batch: &_, row, places: &[usize]| {
                found.push((
                    fingerprint(batch, row, places),
                    self.groups[3 * table + operation as usize].start + position,
                ));
            };
            if takes { tables[table].each_taking(columns, note) } else { tables[table].each_freeing(columns, note) }
                .map(|()| found)
        };
        let mut providers = changes(needed)?;
        providers.sort_unstable();
        for (value, change) in if providers.is_empty() { Vec::new() } else { changes(needing)? } {
            let first = providers.partition_point(|(other, _)| *other < value);
            for (_, provider) in providers[first..].iter().take_while(|(other, _)| *other == value) {
                self.needs.entry(change).or_default().push(*provider);
                self.needed_by.entry(*provider).or_default().push(change);
            }
        }
        Ok(())
    }

    fn settle(&mut self) {
        if self.needs.is_empty() {
            return;
        }
        self.waiting = vec![false; self.groups.last().map_or(0, |group| group.end)];
        // Deletes of children come before those of their parents, and inserts of parents before those of children.
        let deletes = self.groups.iter().skip(2).step_by(3).rev();
        let others = self.groups.chunks(3).flat_map(|table| [&table[1], &table[0]]);
        let mut unchecked: VecDeque<_> = deletes.chain(others).flat_map(|group| group.start..group.next).collect();
        while let Some(change) = unchecked.pop_front() {
            if !self.goes_ahead(change) || self.has_what_it_needs(change) {
                continue;
            }
            self.waiting[change] = true;
            let group = self.group_of(change);
            let group = &mut self.groups[group];
            if group.next < group.end {
                unchecked.push_front(group.next);
                group.next += 1;
            }
            self.needed_by.get(&change).into_iter().flatten().for_each(|dependent| unchecked.push_front(*dependent));
        }
        self.fill_up();
    }

    /// A change may have been passed over for one that was taken later. It gets its turn if its action has room.
    fn fill_up(&mut self) {
        let passed_over =
            |group: &Group| self.waiting[group.start..group.next].iter().filter(|is_waiting| **is_waiting).count();
        let mut room: Vec<_> =
            self.groups.iter().map(|group| group.quota + passed_over(group) - (group.next - group.start)).collect();
        let mut candidates: BTreeSet<_> = (0..self.waiting.len()).filter(|change| self.waiting[*change]).collect();
        while let Some(change) = candidates.pop_first() {
            let group = self.group_of(change);
            if self.waiting[change] && room[group] > 0 && self.has_what_it_needs(change) {
                (self.waiting[change], room[group]) = (false, room[group] - 1);
                candidates.extend(self.needed_by.get(&change).into_iter().flatten());
            }
        }
    }
}
