//! Snapshot isolation: a transaction fails if a later commit changed something that it changes.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::{TableWrite, Write};
use crate::change::{Change, TableChange};
use crate::table::segment::{Destination, Fate, Lineage};
use crate::{Error, HIDDEN, Result, SegmentId, Snapshot, Table};

const CHANGED_A_ROW: &str = "changed a row that this one changes";

/// Checks the names, definitions and whole tables that `write` relies on.
pub(super) fn check_catalog(newest: &Snapshot, write: &Write) -> Result<()> {
    let name_is_unchanged = |name: &str| {
        // Names that differ only in letter case are one name.
        let folded = name.to_lowercase();
        let find = |snapshot: &Snapshot| {
            let found = (snapshot.names.iter()).find(|(other, _)| other.to_lowercase() == folded);
            found.map(|(_, relation)| relation.clone())
        };
        if Arc::ptr_eq(&newest.names, &write.base.names) || find(newest) == find(&write.base) {
            return Ok(());
        }
        Err(Error::Conflict {
            name: name.to_owned(),
            table: None,
            cause: "created, replaced or dropped it".to_owned(),
        })
    };
    let base_of = |id| write.base.tables.get(id);
    for change in &write.catalog {
        match change {
            Change::Define(id, definition) => {
                name_is_unchanged(&definition.name)?;
                check_table(newest, base_of(id), false)?;
                // The views on a table were checked against its change, and the other way round.
                if let Some(base) = base_of(id) {
                    let is_new = |name, view| {
                        !write
                            .base
                            .view(name)
                            .is_some_and(|known| Arc::ptr_eq(known, view))
                    };
                    if newest
                        .views()
                        .any(|(name, view)| view.names(&base.definition.name) && is_new(name, view))
                    {
                        return Err(base.conflict("created a view on it"));
                    }
                }
            }
            // The rows of a hidden table are no transaction's own.
            Change::Drop(id) => check_table(
                newest,
                base_of(id),
                base_of(id).is_some_and(|base| !base.definition.name.starts_with(HIDDEN)),
            )?,
            Change::View(name, view) => {
                name_is_unchanged(name)?;
                for table in view.iter().flat_map(|view| view.next_columns.keys()) {
                    check_table(newest, base_of(table), false)?;
                }
            }
            Change::Table(id, _) => {
                check_table(newest, base_of(id), false)?;
                if let Some(base) =
                    base_of(id).filter(|base| base.layout != newest.tables[id].layout)
                {
                    return Err(base.conflict("changed its layout"));
                }
            }
            Change::NextTable(_) | Change::Migrated(_) => {}
        }
    }
    (write.tables.iter()).try_for_each(|t| check_table(newest, t.base.as_ref(), t.truncate))
}

pub(crate) fn check_table(
    newest: &Snapshot,
    base: Option<&Arc<Table>>,
    every_row: bool,
) -> Result<()> {
    let Some(base) = base else { return Ok(()) };
    match newest.tables.get(&base.id) {
        None => Err(base.conflict("dropped it")),
        Some(table) if !Arc::ptr_eq(&table.definition, &base.definition) => {
            Err(base.conflict("changed its definition"))
        }
        Some(table) if every_row && table.writes != base.writes => {
            Err(base.conflict(CHANGED_A_ROW))
        }
        Some(_) => Ok(()),
    }
}

/// Checks the rows that `write` updates or deletes, and returns its deletions where those rows are now.
/// Unless it `is_final`, it can be asked again.
pub(crate) fn check_rows(
    table: &Table,
    write: &TableWrite,
    is_final: bool,
) -> Result<Vec<TableChange>> {
    if write
        .switch
        .as_ref()
        .is_some_and(|switch| switch.writes != table.writes)
    {
        return Err(table.conflict(CHANGED_A_ROW));
    }
    for update in &write.updates {
        check_live(table, update.segment.id, &update.rows)?;
    }
    let mut deletions = Vec::new();
    let mut unsettled: Vec<(SegmentId, &Lineage, RoaringBitmap)> = (write.deletes.iter())
        .map(|(segment, positions)| (segment.id, &*segment.lineage, positions.clone()))
        .collect();
    while let Some((segment, lineage, positions)) = unsettled.pop() {
        match lineage.0.get() {
            None => {
                check_live(table, segment, &positions)?;
                deletions.push(TableChange::Delete { segment, positions });
            }
            Some(Fate::Updated { rows, .. }) if !rows.is_disjoint(&positions) => {
                return Err(table.conflict(CHANGED_A_ROW));
            }
            Some(Fate::Updated { next, .. }) => unsettled.push((segment, next, positions)),
            Some(Fate::Moved {
                destinations,
                targets,
                deleted,
            }) => {
                let (mut deleted, mut expired) = (deleted.lock(), RoaringBitmap::new());
                let mut moved = vec![RoaringBitmap::new(); targets.len()];
                for old in positions {
                    match destinations[old as usize] {
                        Destination::Row { target, position } => {
                            moved[usize::from(target)].insert(position);
                        }
                        Destination::Gone if deleted.contains(old) => {
                            return Err(table.conflict(CHANGED_A_ROW));
                        }
                        // Dropping an expired row is housekeeping, which must fail no transaction.
                        Destination::Gone => _ = expired.insert(old),
                    }
                }
                if is_final {
                    deleted.add(&expired);
                }
                for ((segment, lineage), positions) in targets.iter().zip(moved) {
                    if !positions.is_empty() {
                        unsettled.push((*segment, lineage, positions));
                    }
                }
            }
        }
    }
    Ok(deletions)
}

fn check_live(table: &Table, segment: SegmentId, positions: &RoaringBitmap) -> Result<()> {
    match table.segment(segment) {
        Some(segment) if positions.iter().all(|position| segment.is_live(position)) => Ok(()),
        _ => Err(table.conflict(CHANGED_A_ROW)),
    }
}
