//! UPDATE and DELETE. Each runs `SELECT <address>, <new values> FROM table, … WHERE …`, so a condition
//! means exactly what it means in a query.

use std::collections::HashSet;

use arrow::array::{ArrayRef, AsArray, BooleanArray, RecordBatch};
use arrow::compute::filter_record_batch;
use arrow::datatypes::UInt64Type;
use datafusion::execution::SendableRecordBatchStream;
use itertools::{Itertools, izip};
use sqlparser::ast::{
    Delete, Expr, FromTable, LimitClause, OrderBy, OrderByExpr, OrderByKind, Query, SelectItem,
    TableFactor, TableWithJoins, Update, UpdateTableFromKind, With,
};
use terrane_store::RowAddress;

use super::keyed::Keyed;
use super::returning::Returning;
use super::select::{aliased, quoted, select};
use super::{Target, next_chunk, stream_of};
use crate::Result;
use crate::error::refuse;
use crate::history::{Access, Extent};
use crate::plan::{addressed, plain_name};
use crate::session::Rows;
use crate::session::dispatch::Execution;
use crate::table::ADDRESS_COLUMN;
use crate::table::rows_of;

/// The clauses that UPDATE and DELETE share.
struct Clauses<'a> {
    table: &'a TableWithJoins,
    joined: &'a [TableWithJoins],
    condition: &'a Option<Expr>,
    order_by: &'a [OrderByExpr],
    limit: &'a Option<Expr>,
    returning: Option<&'a [SelectItem]>,
    with: Option<&'a With>,
}

pub(super) struct Search {
    /// Gives each row's address, its new values, and what RETURNING needs of joined tables.
    pub query: Query,
    pub target: Target,
    /// The columns that get new values.
    places: Vec<usize>,
    pub returning: Option<Returning>,
    /// The rows found so far, if a join can find one twice. Then the first match counts.
    seen: Option<HashSet<u64>>,
    keyed: Option<Keyed>,
}

impl Search {
    async fn next(
        &mut self,
        found: &mut SendableRecordBatchStream,
        bytes: usize,
    ) -> Result<Option<(Vec<RowAddress>, RecordBatch)>> {
        let Some(mut rows) = next_chunk(found, bytes).await? else {
            return Ok(None);
        };
        let addresses = |rows: &RecordBatch| rows.column(0).as_primitive::<UInt64Type>().clone();
        if let Some(seen) = &mut self.seen {
            let is_first = addresses(&rows)
                .values()
                .iter()
                .map(|&row| seen.insert(row))
                .collect_vec();
            rows = filter_record_batch(&rows, &BooleanArray::from(is_first))?;
        }
        let found = addresses(&rows)
            .values()
            .iter()
            .copied()
            .map(RowAddress)
            .collect();
        Ok(Some((found, rows)))
    }
}

impl Execution<'_> {
    pub(super) fn plan_update(&self, update: &Update, with: Option<&With>) -> Result<Search> {
        if update.or.is_some() || update.output.is_some() {
            refuse!(Unsupported, "UPDATE takes SET, FROM, WHERE and RETURNING");
        }
        let clauses = Clauses {
            table: &update.table,
            joined: match &update.from {
                Some(
                    UpdateTableFromKind::BeforeSet(from) | UpdateTableFromKind::AfterSet(from),
                ) => from,
                None => &[],
            },
            condition: &update.selection,
            order_by: &update.order_by,
            limit: &update.limit,
            returning: update.returning.as_deref(),
            with,
        };
        self.plan_search(&clauses, &update.assignments)
    }

    pub(super) fn plan_delete(&self, delete: &Delete, with: Option<&With>) -> Result<Search> {
        let (FromTable::WithFromKeyword(from) | FromTable::WithoutKeyword(from)) = &delete.from;
        let ([table], [], None) = (&from[..], &delete.tables[..], &delete.output) else {
            refuse!(
                Unsupported,
                "DELETE takes one table; name the others in USING"
            );
        };
        let clauses = Clauses {
            table,
            joined: delete.using.as_deref().unwrap_or_default(),
            condition: &delete.selection,
            order_by: &delete.order_by,
            limit: &delete.limit,
            returning: delete.returning.as_deref(),
            with,
        };
        self.plan_search(&clauses, &[])
    }

    fn plan_search(&self, clauses: &Clauses, set: &[sqlparser::ast::Assignment]) -> Result<Search> {
        let (
            TableFactor::Table {
                name,
                alias,
                args: None,
                sample: None,
                ..
            },
            [],
        ) = (&clauses.table.relation, &clauses.table.joins[..])
        else {
            refuse!(
                Unsupported,
                "only a table can be changed; name any others in FROM or USING"
            );
        };
        let target = self.target(self.table(name)?.id())?;
        let alias = alias
            .as_ref()
            .map_or(plain_name(name)?, |alias| &alias.name);
        let has_joins = !clauses.joined.is_empty();
        let returning = Returning::new(clauses.returning, alias, &target, has_joins);
        let (places, values) = target.assignments(set)?;

        let is_plain = !has_joins
            && clauses.with.is_none()
            && clauses.order_by.is_empty()
            && clauses.limit.is_none();
        let key = clauses
            .condition
            .as_ref()
            .filter(|_| is_plain)
            .and_then(|condition| self.key_in(condition, target.definition(), alias));
        let keyed = key.map(|key| Keyed {
            key,
            alias: alias.clone(),
            values: values.clone(),
        });
        let address = Expr::CompoundIdentifier(vec![alias.clone(), quoted(ADDRESS_COLUMN)]);
        let values = values
            .into_iter()
            .zip(1..)
            .map(|(value, n)| aliased(value, format!("new value {n}")));
        let items = std::iter::once(SelectItem::UnnamedExpr(address)).chain(values);
        let items = items.chain(returning.iter().flat_map(|r| r.joined.clone()));
        let table = (addressed(&target.definition().name), Some(alias.clone()));
        let mut query = select(
            items.collect(),
            table,
            clauses.joined,
            clauses.condition.clone(),
        );
        query.with = clauses.with.cloned();
        query.order_by = (!clauses.order_by.is_empty()).then(|| OrderBy {
            kind: OrderByKind::Expressions(clauses.order_by.to_vec()),
            interpolate: None,
        });
        query.limit_clause = clauses.limit.is_some().then(|| LimitClause::LimitOffset {
            limit: clauses.limit.clone(),
            offset: None,
            limit_by: Vec::new(),
        });
        Ok(Search {
            query,
            target,
            places,
            returning,
            seen: has_joins.then(HashSet::new),
            keyed,
        })
    }

    pub(super) async fn start_search(
        &self,
        search: &mut Search,
    ) -> Result<SendableRecordBatchStream> {
        let found = if let Some(keyed) = search.keyed.take()
            && let Some(row) = self.search_by_key(&search.target, keyed).await?
        {
            stream_of(vec![row])
        } else {
            self.planner()
                .execute(self.planner().query(search.query.clone()).await?)
                .await?
        };
        if let Some(returning) = &mut search.returning {
            returning.expect_joined(&found.schema().fields()[1 + search.places.len()..]);
        }
        Ok(found)
    }

    pub(in crate::session) async fn update(
        &mut self,
        update: &Update,
        with: Option<&With>,
    ) -> Result<Rows> {
        let mut search = self.plan_update(update, with)?;
        let mut found = self.start_search(&mut search).await?;
        let definition = search.target.definition().clone();
        // Keys need only be unique at the end, as in `SET id = id + 1`, so they all change at once.
        let in_key = |&place: &usize| definition.key.contains(&definition.columns[place].id);
        let bytes = match search.places.iter().any(in_key) {
            true => usize::MAX,
            false => self.engine.chunk_bytes,
        };
        let mut count = 0;
        while let Some((addresses, rows)) = search.next(&mut found, bytes).await? {
            let (values, joined) = rows.columns()[1..].split_at(search.places.len());
            let (target, returning) = (&search.target, &mut search.returning);
            let changes = izip!(&search.places, values, &rows.schema_ref().fields()[1..]);
            let changes = changes.map(|(&place, values, field)| {
                Result::<_>::Ok((place, target.assign(place, values, field)?))
            });
            let changes = changes.try_collect()?;
            count += self
                .change_rows(target, &addresses, changes, returning, joined)
                .await?;
        }
        Returning::finish(search.returning, self.planner(), count).await
    }

    pub(in crate::session) async fn delete(
        &mut self,
        delete: &Delete,
        with: Option<&With>,
    ) -> Result<Rows> {
        let mut search = self.plan_delete(delete, with)?;
        let mut found = self.start_search(&mut search).await?;
        let mut count = 0;
        while let Some((addresses, rows)) = search.next(&mut found, self.engine.chunk_bytes).await?
        {
            let target = &search.target;
            if let Some(returning) = &mut search.returning {
                let deleted = target.fetch(&addresses, &target.all_columns(), &[]).await?;
                returning.push(deleted, &rows.columns()[1..]);
            }
            count += addresses.len();
            self.transaction.delete(target.id(), addresses)?;
        }
        Returning::finish(search.returning, self.planner(), count).await
    }

    /// Checks the rows that new values make, which fit their columns, and stores them.
    pub(super) async fn change_rows(
        &mut self,
        target: &Target,
        addresses: &[RowAddress],
        changes: Vec<(usize, ArrayRef)>,
        returning: &mut Option<Returning>,
        joined: &[ArrayRef],
    ) -> Result<usize> {
        if addresses.is_empty() {
            return Ok(0);
        }
        let (places, values): (Vec<_>, Vec<_>) = changes.iter().cloned().unzip();
        if let Some(checked) = target.checked_columns(&places) {
            let rows = target.fetch(addresses, &checked, &changes).await?;
            target.check(&rows_of(rows, addresses.len())?)?;
        }
        if let Some(returning) = returning {
            returning.push(
                target
                    .fetch(addresses, &target.all_columns(), &changes)
                    .await?,
                joined,
            );
        }

        let table = target.reader.table();
        let ids = places
            .iter()
            .map(|&place| table.definition().columns[place].id)
            .collect_vec();
        let segments = self
            .transaction
            .update(table.id(), addresses, &ids, &values)
            .await?;
        if segments > 0 {
            let part = |all: usize| (all * segments).div_ceil(table.segments().len());
            let extent = (segments < table.segments().len()).then(|| Extent {
                segments,
                row_groups: part(table.row_groups().len()),
                runs: segments,
            });
            let access = Access {
                reads: Vec::new(),
                writes: ids,
                extent,
            };
            self.trace.note(table, access);
        }
        Ok(addresses.len())
    }
}
