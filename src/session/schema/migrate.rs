//! MIGRATE TABLE: chooses between changing the target's rows where they are and writing new ones.

use std::sync::Arc;

use datafusion::common::DFSchema;
use datafusion::logical_expr::Expr;
use itertools::Itertools;
use sqlparser::ast::Query;
use terrane_sql::{Input, Migrate};
use terrane_store::{Column, Definition, Origin, Table};

use super::columns::{checked_names, release, rename_in_checks, succeed};
use super::in_place::InPlace;
use super::rewrite::{Arrangement, NewRows};
use super::spread::Spread;
use super::{Method, explanation};
use crate::error::refuse;
use crate::files::unique_names;
use crate::migrate::{Added, Merge, MergeRules, Plan, RowWise};
use crate::plan::{Planned, plain_name};
use crate::session::Rows;
use crate::session::create::add_column;
use crate::session::dispatch::Execution;
use crate::session::write::select;
use crate::table::{find_column, folded, stored_name};
use crate::{Error, Result};

enum Route {
    InPlace(Box<InPlace>),
    NewRows(Box<NewRows>),
}

fn query_of(input: &Input) -> Query {
    match input {
        Input::Table(name) => select::everything_from(name.clone()),
        Input::Query(query) => *query.clone(),
    }
}

impl Execution<'_> {
    pub(in crate::session) async fn migrate(&mut self, migrate: &Migrate) -> Result<Rows> {
        let name = self.request.spellings.of(plain_name(&migrate.target)?);
        if migrate.from.is_none()
            && migrate.merges.is_empty()
            && migrate.sort_by.is_empty()
            && migrate.divide_by.is_none()
        {
            refuse!(
                Invalid,
                "MIGRATE TABLE needs FROM, MERGE, SORT BY or DIVIDE BY"
            );
        }
        let migrating = (!migrate.explain).then(|| {
            self.start_migrating(
                stored_name(&self.transaction.snapshot().clone(), &name).unwrap_or(&name),
            )
        });
        let mut is_prepared = migrate.explain;
        let (route, arrangement) = loop {
            let route = self.route(migrate, &name).await?;
            let (table, after) = match &route {
                Route::InPlace(change) => (Some(change.table), &change.after),
                Route::NewRows(rows) => (rows.table, &rows.after),
            };
            let arrangement = Arrangement::new(migrate, after, self.request.spellings)?;
            let Some(table) = table else {
                break (route, arrangement);
            };
            self.check_dependents(table, after).await?;
            // New rows cannot follow the table's writers, so those wait.
            if !self
                .prepare_once(table, matches!(route, Route::NewRows(_)), &mut is_prepared)
                .await?
            {
                break (route, arrangement);
            }
        };

        let spread = Spread::of(self, migrate.mode)?;
        if let Some(spread) = &spread {
            let query = if let Route::NewRows(rows) = &route {
                Some(&rows.source.0)
            } else {
                None
            };
            spread.check_mode(self, migrate, query).await?;
        }
        let method = match (route, &migrating) {
            (Route::NewRows(rows), None) => {
                return Ok(explanation(&[rows.explain(self, &arrangement)?]));
            }
            (Route::NewRows(rows), Some(migrating)) => rows
                .run(self, &arrangement, spread.as_ref(), migrating)
                .await
                .map(|()| Method::Segments)?,
            (Route::InPlace(change), None) => {
                let (table, converting) =
                    (change.table, change.plan(self.planner(), &self.adoptions)?);
                let mut steps = vec![converting.explain()];
                steps.extend(
                    self.explain_rewrite(table, converting.after, &arrangement)
                        .await?,
                );
                return Ok(explanation(&steps));
            }
            (Route::InPlace(change), Some(migrating)) => {
                let (table, converting) =
                    (change.table, change.plan(self.planner(), &self.adoptions)?);
                let method = converting.method;
                converting.run(self, spread.as_ref(), migrating).await?;
                self.rewrite(table, &arrangement, spread.as_ref(), migrating)
                    .await?
                    .unwrap_or(method)
            }
        };
        self.record_migration(&migrating.expect("it is not EXPLAIN"), method)
    }

    async fn route(&self, migrate: &Migrate, name: &str) -> Result<Route> {
        let target = stored_name(self.transaction.snapshot(), name)
            .map(|_| self.table_called(name))
            .transpose()?;
        let Some(from) = &migrate.from else {
            let target = target.ok_or_else(|| Error::no_table(name))?;
            let mut change = InPlace::new(target.id(), target.definition().clone());
            change.merges = self.merges(migrate, &mut change.after, true).await?;
            return Ok(Route::InPlace(Box::new(change)));
        };
        let planned = self.planner().query(query_of(from)).await?;
        if let Some(target) = &target
            && let Some(mut change) = self.row_wise(&planned, target)?
        {
            change.merges = self.merges(migrate, &mut change.after, true).await?;
            change.verifies_checks = inherit(&change.before, &mut change.after)?;
            return Ok(Route::InPlace(Box::new(change)));
        }

        let (mut plan, names) = self.input_plan(planned.clone()).await?;
        let source = (
            planned,
            names.iter().map(|name| name.to_lowercase()).collect(),
        );
        let mut after = target.as_ref().map_or_else(
            || Definition::new(name, Vec::new()),
            |target| without_columns(target.definition()),
        );
        for (name, field) in names.into_iter().zip(plan.schema().fields()) {
            add_column(&mut after, name, field)?;
        }
        let own = after.columns.len();
        let merges = self.merges(migrate, &mut after, false).await?.into_iter();
        let merges = merges
            .map(|(merge, input)| (Arc::new(merge), input))
            .collect_vec();
        for (merge, input) in &merges {
            plan = merge.clone().plan(input.clone(), plan);
        }
        if let Some(target) = &target {
            // No old row stays, so a column of the same name and type may keep its id, and its views.
            for new in &mut after.columns {
                let old = find_column(target.definition(), &new.name)
                    .map(|place| &target.definition().columns[place]);
                match old.ok().filter(|old| {
                    (&old.data_type, &old.metadata) == (&new.data_type, &new.metadata)
                }) {
                    Some(old) => {
                        *new = Column {
                            name: new.name.clone(),
                            default: new.default.clone().or(old.default.clone()),
                            ..old.clone()
                        }
                    }
                    None => new.origin = Some(Origin::Null),
                }
            }
            inherit(target.definition(), &mut after)?;
        }
        Ok(Route::NewRows(Box::new(NewRows {
            table: target.map(|target| target.id()),
            merged: after.columns.len() - own,
            after,
            plan,
            source,
            merges,
        })))
    }

    /// The plan, with its columns named in lower case, and their names as they are to be stored.
    async fn input_plan(&self, planned: Planned) -> Result<(Plan, Vec<String>)> {
        let names = unique_names(planned.names.iter().map(String::as_str));
        let plan = self
            .planner()
            .physical(
                planned,
                names.iter().map(|name| name.to_lowercase()).collect(),
            )
            .await?;
        Ok((plan, names))
    }

    /// The change that a query makes, if it only computes from and filters the target's rows.
    fn row_wise(&self, planned: &Planned, target: &Table) -> Result<Option<InPlace>> {
        let analyzed = self.state.analyzer().execute_and_check(
            planned.plan.clone(),
            self.state.config_options(),
            |_, _| {},
        )?;
        let Some(row_wise) = RowWise::of(&analyzed, target.id()) else {
            return Ok(None);
        };
        let (before, mut change) = (
            target.definition(),
            InPlace::new(target.id(), target.definition().clone()),
        );
        let schema = DFSchema::try_from(folded(before.schema()))?;
        change.after = without_columns(before);
        let names = unique_names(planned.names.iter().map(String::as_str));
        for ((value, name), field) in row_wise
            .columns
            .into_iter()
            .zip(names)
            .zip(analyzed.schema().fields())
        {
            let kept = if let Expr::Column(column) = &value {
                Some(&before.columns[find_column(before, &column.name)?])
            } else {
                None
            };
            match kept.filter(|kept| !change.after.has_column(kept.id)) {
                Some(kept) => change.after.columns.push(Column {
                    name,
                    ..kept.clone()
                }),
                None => {
                    let added = add_column(&mut change.after, name, field)?;
                    added.origin = Some(Origin::Null);
                    change
                        .values
                        .push((added.id, self.planner().fold(value, &schema)?));
                }
            }
        }
        change.conditions = row_wise
            .conditions
            .into_iter()
            .map(|condition| self.planner().fold(condition, &schema))
            .try_collect()?;
        Ok(Some(change))
    }

    /// Plans the merges, and adds their columns to `after`.
    async fn merges(
        &self,
        migrate: &Migrate,
        after: &mut Definition,
        are_added: bool,
    ) -> Result<Vec<(Merge, Plan)>> {
        let (mut merges, written) = (Vec::new(), |name| self.request.spellings.of(name));
        for merge in &migrate.merges {
            let (input, names) = self
                .input_plan(self.planner().query(query_of(&merge.input)).await?)
                .await?;
            let place_of = |name| match names
                .iter()
                .position(|other| other.to_lowercase() == written(name).to_lowercase())
            {
                Some(place) => Result::<_>::Ok(place),
                None => refuse!(
                    UndefinedColumn,
                    "the merged input has no column \"{}\"; it has {}",
                    written(name),
                    names.join(", ")
                ),
            };
            let mut matches = Vec::new();
            for [own, other] in &merge.matches {
                matches.push((
                    after.columns[find_column(after, &written(own))?].field(),
                    place_of(other)?,
                ));
            }
            let defaults: Vec<_> = merge
                .defaults
                .iter()
                .map(|(name, value)| Result::<_>::Ok((place_of(name)?, value)))
                .try_collect()?;
            let is_matched = |place: usize| matches.iter().any(|&(_, matched)| matched == place);
            if let Some(&(place, _)) = defaults.iter().find(|&&(place, _)| {
                is_matched(place) || defaults.iter().filter(|other| other.0 == place).count() > 1
            }) {
                refuse!(
                    Invalid,
                    "DEFAULT takes each of the columns that the merge adds once, and not \"{}\"",
                    names[place]
                );
            }

            let mut added = Vec::new();
            for (place, name) in names
                .iter()
                .enumerate()
                .filter(|&(place, _)| !is_matched(place))
            {
                if find_column(after, name).is_ok() {
                    refuse!(
                        Invalid,
                        "column \"{name}\" is on both sides of the merge; leave it out of the merged input, or give it another name there"
                    );
                }
                let (column, default) = (
                    add_column(after, name.clone(), input.schema().field(place))?,
                    defaults.iter().find(|default| default.0 == place),
                );
                column.default = default.map(|&(_, value)| terrane_sql::to_sql(value));
                column.origin = are_added.then_some(Origin::Null);
                added.push(Added {
                    place,
                    column: column.clone(),
                });
            }
            let most_bytes = 4 * self.engine.chunk_bytes;
            let rules = MergeRules::new(
                &after.name,
                &input,
                &matches,
                added,
                merge.is_inner,
                most_bytes,
            )?;
            merges.push((Merge::new(rules, self.planner())?, input));
        }
        Ok(merges)
    }
}

fn without_columns(definition: &Arc<Definition>) -> Definition {
    let mut emptied = definition.edited();
    emptied.columns.clear();
    emptied
}

/// Carries the key, the event time, NOT NULL and the checks over to a table's new columns: to the same column under any
/// name, or else to the one of the same name. Returns whether a check then reads new values.
fn inherit(before: &Definition, after: &mut Definition) -> Result<bool> {
    let (mut renames, mut succeeded) = (Vec::new(), Vec::new());
    for old in &before.columns {
        let namesake = find_column(after, &old.name)
            .ok()
            .filter(|&place| !before.has_column(after.columns[place].id));
        if after.has_column(old.id) {
            renames.push((old.name.as_str(), after.column(old.id).name.clone()));
        } else if let Some(place) = namesake {
            let new = &mut after.columns[place];
            new.nullable = old.nullable;
            if new.data_type == old.data_type {
                (new.default, new.max_length) =
                    (new.default.take().or(old.default.clone()), old.max_length);
            }
            let new = after.columns[place].clone();
            succeed(after, old.id, &new)?;
            succeeded.push(old.name.to_lowercase());
        } else {
            release(after, old)?;
        }
    }
    let checked: Vec<_> = after
        .checks
        .iter()
        .map(|check| checked_names(check, after))
        .try_collect()?;
    renames.retain(|(from, to)| from != to);
    rename_in_checks(
        after,
        &renames
            .iter()
            .map(|(from, to)| (*from, to.as_str()))
            .collect_vec(),
    )?;
    Ok(checked
        .iter()
        .flatten()
        .any(|name| succeeded.contains(name)))
}
