//! A column declared with no SRID takes that of the first geometries written to it that have one. So
//! an SRID is never lost, and a column never mixes two.

use std::collections::BTreeMap;

use arrow::datatypes::Field;
use parking_lot::Mutex;
use terrane_spatial::SpatialType;
use terrane_store::{Definition, TableId, Transaction};

use crate::Result;

/// The types that a statement's writes give to columns, by table and place.
#[derive(Default)]
pub(in crate::session) struct Adoptions(Mutex<BTreeMap<(TableId, usize), SpatialType>>);

impl Adoptions {
    pub fn note(&self, column: (TableId, usize), field: &Field, srid: i32) -> Result<()> {
        let Some(declared) = SpatialType::of(field).filter(|declared| declared.srid == 0) else {
            return Ok(());
        };
        match self
            .0
            .lock()
            .entry(column)
            .or_insert(SpatialType { srid, ..declared })
            .srid
        {
            first if first == srid => Ok(()),
            first => Err(terrane_spatial::Error::MixedSrids(first, srid).into()),
        }
    }

    /// By place, for a statement that writes to one table.
    pub fn srids(&self) -> BTreeMap<usize, i32> {
        self.0
            .lock()
            .iter()
            .map(|(&(_, place), adopted)| (place, adopted.srid))
            .collect()
    }

    pub fn note_all(
        &self,
        table: TableId,
        definition: &Definition,
        srids: &BTreeMap<usize, i32>,
    ) -> Result<()> {
        srids.iter().try_for_each(|(&place, &srid)| {
            self.note((table, place), definition.schema().field(place), srid)
        })
    }

    pub fn apply(&self, transaction: &mut Transaction) -> Result<()> {
        for ((table, place), adopted) in std::mem::take(&mut *self.0.lock()) {
            let definition = Definition::clone(transaction.reader(table).table().definition());
            transaction
                .redefine_table(table, definition.with_metadata(place, adopted.metadata()))?;
        }
        Ok(())
    }
}
