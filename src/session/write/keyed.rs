//! An UPDATE or DELETE of the one row that has a key. Planning a query for it would be nearly all of its time.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use arrow::datatypes::{DataType, Field, Schema};
use itertools::Itertools;
use sqlparser::ast::{Expr, Ident};

use super::{Target, columns_in, evaluate};
use crate::Result;
use crate::session::dispatch::Execution;
use crate::table::rows_of;

pub(super) struct Keyed {
    pub key: Vec<ArrayRef>,
    pub alias: Ident,
    pub values: Vec<Expr>,
}

impl Execution<'_> {
    /// The row's address and new values, or no row. `None` if the values need a query, or to say what is wrong.
    pub(super) async fn search_by_key(
        &self,
        target: &Target,
        keyed: Keyed,
    ) -> Result<Option<RecordBatch>> {
        let stored = target.planning_schema(&keyed.alias.value)?;
        let Ok(values) = keyed
            .values
            .into_iter()
            .map(|value| self.planner().expression(value, &stored))
            .collect::<Result<Vec<_>>>()
        else {
            return Ok(None);
        };
        let needed = columns_in(&values);
        let ids = needed
            .iter()
            .map(|&place| target.definition().columns[place].id)
            .collect_vec();
        let found = self.find(&target.reader, &keyed.key, &ids).await?;
        let row = rows_of(target.fetch(&found, &needed, &[]).await?, found.len())?;

        let mut fields = vec![Field::new("", DataType::UInt64, true)];
        let mut columns =
            vec![
                Arc::new(UInt64Array::from_iter_values(found.iter().map(|row| row.0))) as ArrayRef,
            ];
        for value in &values {
            let column = evaluate(value, &row)?;
            fields.push(
                Field::clone(&*value.return_field(stored.as_arrow())?)
                    .with_data_type(column.data_type().clone())
                    .with_nullable(true),
            );
            columns.push(column);
        }
        Ok(Some(RecordBatch::try_new(
            Arc::new(Schema::new(fields)),
            columns,
        )?))
    }
}
