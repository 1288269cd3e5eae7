//! The statements about continuous queries.

use std::sync::Arc;

use arrow::datatypes::Schema;
use datafusion::scalar::ScalarValue;
use itertools::Itertools;
use sqlparser::ast::{ObjectName, Query};
use terrane_sql::{Continuous, CreateContinuous};
use terrane_store::{Snapshot, View};

use super::Rows;
use super::dispatch::Execution;
use super::objects::{Kind, next_columns};
use crate::continuous::{Program, check_columns, define_tables};
use crate::error::refuse;
use crate::files::unique_names;
use crate::plan::{Planner, plain_name};
use crate::system::Listing;
use crate::table::changes::{find_continuous, subscribe};
use crate::table::stored_name;
use crate::{Result, types};

const DEFAULT_RETAIN: &str = "1 hour";

/// How long a continuous query's changes are kept, as its option spells it.
pub(super) fn retain_of(snapshot: &Snapshot, tables: terrane_store::Continuous) -> Option<String> {
    let micros = snapshot
        .table_by_id(tables.changes)?
        .definition()
        .event_time?
        .valid_for?;
    Some(format!("{} seconds", micros as f64 / 1e6))
}

impl Execution<'_> {
    pub(super) async fn continuous(&mut self, statement: &Continuous) -> Result<Rows> {
        let snapshot = self.transaction.snapshot().clone();
        let written =
            |name: &ObjectName| Result::<_>::Ok(self.request.spellings.of(plain_name(name)?));
        match statement {
            Continuous::Create(create) => self.create_continuous(create).await,
            Continuous::Drop {
                names,
                if_exists,
                cascade,
            } => self.drop_relations(Kind::Continuous, names, *if_exists, *cascade),
            Continuous::ExplainQuery(query) => self.explain_continuous(*query.clone()).await,
            Continuous::Explain(name) => {
                let (name, _) = find_continuous(&snapshot, &written(name)?)?;
                let (query, _) =
                    terrane_sql::parse_query(&snapshot.view(name).expect("it was found").sql)?;
                self.explain_continuous(*query).await
            }
            Continuous::Show => {
                let queries = snapshot
                    .views()
                    .filter_map(|(name, view)| Some((name, view, view.continuous?)))
                    .collect_vec();
                let listing = Listing::of(&queries)
                    .text("name", |(name, ..)| name)
                    .optional_text("retain", |&(.., tables)| retain_of(&snapshot, tables));
                let last = |&(.., tables): &(_, _, terrane_store::Continuous)| {
                    snapshot
                        .table_by_id(tables.answer)
                        .map(|answer| answer.clock().max(0))
                };
                Ok(listing
                    .integer("last_commit", last)
                    .text("query", |(_, view, _)| &view.sql)
                    .finish()
                    .into())
            }
            Continuous::Subscribe { .. } if !self.alone => refuse!(
                InTransaction,
                "SUBSCRIBE follows new commits, which a transaction does not see; use changes()"
            ),
            Continuous::Subscribe { name, since } => Ok(Rows::endless(subscribe(
                self.engine.store.clone(),
                &written(name)?,
                *since,
            )?)),
        }
    }

    async fn program(&self, query: Query) -> Result<Program> {
        if !self.request.parameters.is_empty() {
            refuse!(
                Invalid,
                "a continuous query cannot have parameters; make them rows of a table, and join that"
            );
        }
        let state = &*self.engine.state;
        // Only the session's own rules may open a file, and then the query is refused.
        let planned = self.planner().query(query.clone()).await?;
        if planned.outside.is_some() {
            return Program::new(&planned, state);
        }
        Program::new(
            &Planner {
                state,
                is_standing: true,
                ..self.planner()
            }
            .query(query)
            .await?,
            state,
        )
    }

    async fn explain_continuous(&self, query: Query) -> Result<Rows> {
        Ok(Listing::of(&[self.program(query).await?.method])
            .text("plan", |method| method)
            .finish()
            .into())
    }

    async fn create_continuous(&mut self, create: &CreateContinuous) -> Result<Rows> {
        let (name, snapshot) = (
            self.request.spellings.of(plain_name(&create.name)?),
            self.transaction.snapshot().clone(),
        );
        match stored_name(&snapshot, &name) {
            Some(_) if create.if_not_exists => return Ok(Rows::none()),
            Some(existing) if create.or_replace => self.replace(Kind::Continuous, existing)?,
            Some(_) => refuse!(AlreadyExists, "\"{name}\" already exists"),
            None => {}
        }
        let retain = match &create.settings[..] {
            [] => DEFAULT_RETAIN,
            [(option, value)] if option == "retain" => value,
            _ => refuse!(
                BadOption,
                "a continuous query has one option, as in WITH (retain = '{DEFAULT_RETAIN}')"
            ),
        };
        let retain = types::positive_micros(&ScalarValue::from(retain))
            .map_err(|error| error.within("retain"))?;
        self.program(*create.query.clone()).await?;
        let (fields, depends_on) = self.planner().columns_of(*create.query.clone()).await?;
        let names = unique_names(fields.iter().map(|field| field.name().as_str()));
        let schema = Arc::new(Schema::new(
            check_columns(&fields)?
                .into_iter()
                .zip(names)
                .map(|(field, name)| field.with_name(name))
                .collect_vec(),
        ));
        let continuous = Some(define_tables(
            &mut self.transaction,
            &name,
            &schema,
            retain,
        )?);
        self.transaction.set_view(
            &name,
            Some(View {
                sql: terrane_sql::to_sql(&*create.query),
                schema,
                next_columns: next_columns(&snapshot, &depends_on),
                depends_on,
                continuous,
            }),
        )?;
        Ok(Rows::none())
    }
}
