//! The extended protocol: statements are prepared, bound to parameters in portals, described and executed.

use std::sync::Arc;

use arrow::datatypes::{DataType, Fields, SchemaRef};
use bytes::Buf;
use itertools::Itertools;
use pgwire::messages::data::ParameterDescription;
use pgwire::messages::extendedquery::{BindComplete, CloseComplete, ParseComplete};

use super::connection::{Connection, watched};
use super::decode;
use super::encode::is_binary;
use super::run::Started;
use super::statement::{Kind, Statement};
use super::types::PgType;
use super::wire::{Body, Outcome};
use crate::error::refuse;
use crate::server::{MOST_OPEN_RESULTS, check_room_to_prepare};
use crate::{ErrorKind, ScalarValue};

pub(super) struct Portal {
    statement: Arc<Statement>,
    parameters: Vec<ScalarValue>,
    formats: Vec<i16>,
    started: Option<Started>,
}

fn parameter_types(parameters: &[ScalarValue]) -> Vec<DataType> {
    parameters.iter().map(ScalarValue::data_type).collect()
}

fn types_of(columns: Option<&SchemaRef>) -> Vec<PgType> {
    columns
        .iter()
        .flat_map(|columns| columns.fields())
        .map(|field| PgType::of(field))
        .collect()
}

impl Connection<'_> {
    pub fn parse(&mut self, mut body: Body) -> Outcome {
        let (name, sql, declared) = (
            body.text()?,
            body.text()?,
            body.list(|body| Ok(body.0.try_get_u32()?))?,
        );
        if name.is_empty() {
            self.statements.remove("");
        } else if self.statements.contains_key(&name) {
            refuse!(
                AlreadyExists,
                "prepared statement \"{name}\" already exists"
            );
        } else {
            check_room_to_prepare(
                self.statements
                    .values()
                    .map(|kept| kept.bytes)
                    .chain([sql.len()]),
            )?;
        }
        self.statements.insert(
            name,
            Arc::new(Statement::new(&sql, declared, &self.session)?),
        );
        self.outbox.send(ParseComplete::new())
    }

    fn statement(&self, name: &str) -> crate::Result<Arc<Statement>> {
        let missing = || {
            ErrorKind::UndefinedStatement
                .because(format!("prepared statement \"{name}\" does not exist"))
        };
        self.statements.get(name).cloned().ok_or_else(missing)
    }

    /// It is taken out while it is used, and an error ends it.
    fn take_portal(&mut self, name: &str) -> crate::Result<Portal> {
        self.portals.remove(name).ok_or_else(|| {
            ErrorKind::UndefinedPortal.because(format!("portal \"{name}\" does not exist"))
        })
    }

    async fn parameter_types(&mut self, statement: &Statement) -> Outcome<Vec<PgType>> {
        let declared = statement
            .declared
            .iter()
            .map(|&oid| PgType::with_oid(oid))
            .collect_vec();
        let count = match &statement.kind {
            Kind::Engine(prepared) => prepared.parameter_count(),
            Kind::Catalog(query) => query.parameter_count,
            Kind::Local(_) => 0,
        };
        if let Some(all) = declared
            .iter()
            .copied()
            .collect::<Option<Vec<_>>>()
            .filter(|all| all.len() >= count)
        {
            return Ok(all);
        }
        if statement.parameters.get().is_none() {
            let known = declared
                .iter()
                .map(|own| own.map(PgType::data_type))
                .collect_vec();
            let (shared, canceller) = (&*self.clients.shared, self.session.canceller());
            let found = match &statement.kind {
                Kind::Engine(prepared) => {
                    watched(
                        &mut self.inbox,
                        shared,
                        &canceller,
                        self.session.parameters_of(prepared, &known),
                    )
                    .await?
                }
                Kind::Catalog(query) => {
                    self.clients
                        .catalog()
                        .await?
                        .parameters_of(query, self.session.snapshot())
                        .await?
                }
                Kind::Local(_) => Fields::empty(),
            };
            let _ = statement.parameters.set(found);
        }
        let found = |place: usize| {
            statement
                .parameters
                .get()?
                .get(place)
                .map(|field| PgType::of(field))
        };
        let all = (0..count.max(declared.len())).map(|place| {
            declared
                .get(place)
                .copied()
                .flatten()
                .or_else(|| found(place))
                .unwrap_or(PgType::TEXT)
        });
        Ok(all.collect())
    }

    pub async fn bind(&mut self, mut body: Body) -> Outcome {
        let (name, statement) = (body.text()?, self.statement(&body.text()?)?);
        let formats = |body: &mut Body| body.list(|body| Ok(body.0.try_get_i16()?));
        let (given, values, formats) = (
            formats(&mut body)?,
            body.list(Body::value)?,
            formats(&mut body)?,
        );
        let types = self.parameter_types(&statement).await?;
        if values.len() != types.len() {
            refuse!(
                Invalid,
                "the statement takes {} parameters, and was given {}",
                types.len(),
                values.len()
            );
        } else if !name.is_empty() && self.portals.len() >= MOST_OPEN_RESULTS {
            refuse!(
                TooComplex,
                "a connection has at most {MOST_OPEN_RESULTS} portals; close some"
            );
        }
        let parameter = |(place, (value, own)): (usize, (&Option<bytes::Bytes>, PgType))| {
            let (is_binary, oid) = (
                is_binary(&given, place),
                statement.declared.get(place).copied().unwrap_or(0),
            );
            if is_binary && value.is_some() && PgType::is_foreign(oid) {
                refuse!(
                    Unsupported,
                    "${} has the type with OID {oid}, which is taken only as text",
                    place + 1
                );
            }
            decode::parameter(value.as_deref(), own, is_binary)
                .map_err(|error| error.within(format_args!("${}", place + 1)))
        };
        let parameters = values
            .iter()
            .zip(types)
            .enumerate()
            .map(parameter)
            .try_collect()?;
        self.portals.insert(
            name,
            Portal {
                statement,
                parameters,
                formats,
                started: None,
            },
        );
        self.outbox.send(BindComplete::new())
    }

    /// Nothing is changed.
    async fn columns_of(
        &mut self,
        statement: &Statement,
        types: &[arrow::datatypes::DataType],
    ) -> Outcome<Option<SchemaRef>> {
        let (shared, canceller) = (&*self.clients.shared, self.session.canceller());
        match &statement.kind {
            Kind::Engine(prepared) if statement.copy().is_none() => {
                watched(
                    &mut self.inbox,
                    shared,
                    &canceller,
                    self.session.columns_of(prepared, types),
                )
                .await
            }
            _ if statement.only_reads() => {
                let nulls = types
                    .iter()
                    .map(|own| ScalarValue::try_new_null(own).unwrap_or(ScalarValue::Null))
                    .collect_vec();
                Ok(self.start(statement, &nulls).await?.columns())
            }
            _ => Ok(None),
        }
    }

    pub async fn describe(&mut self, mut body: Body) -> Outcome {
        let (kind, name) = (body.0.try_get_u8()?, body.text()?);
        if kind == b'S' {
            let statement = self.statement(&name)?;
            let types = self.parameter_types(&statement).await?;
            let columns = self
                .columns_of(
                    &statement,
                    &types.iter().map(|own| own.data_type()).collect_vec(),
                )
                .await?;
            let declared = |place: usize| {
                statement
                    .declared
                    .get(place)
                    .copied()
                    .filter(|&oid| oid != 0)
            };
            self.outbox.send(ParameterDescription::new(
                types
                    .iter()
                    .enumerate()
                    .map(|(place, own)| declared(place).unwrap_or(own.oid()))
                    .collect(),
            ))?;
            let _ = statement.promised.set(types_of(columns.as_ref()));
            return self.describe_columns(columns.as_ref(), &[]);
        }
        let mut portal = self.take_portal(&name)?;
        // A query runs only as its rows are read, so starting it now spares planning it twice.
        if portal.started.is_none() && portal.statement.only_reads() {
            portal.started = Some(self.start(&portal.statement, &portal.parameters).await?);
        }
        let columns = match &portal.started {
            Some(started) => started.columns(),
            None => {
                self.columns_of(&portal.statement, &parameter_types(&portal.parameters))
                    .await?
            }
        };
        self.describe_columns(columns.as_ref(), &portal.formats)?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub async fn execute(&mut self, mut body: Body) -> Outcome {
        let (name, most) = (body.text()?, body.0.try_get_i32()?);
        let mut portal = self.take_portal(&name)?;
        let statement = portal.statement.clone();
        let started = match &mut portal.started {
            Some(started) => started,
            unstarted => {
                if statement.needs_transaction()
                    && statement.copy().is_none()
                    && self.inbox.peek(false).await? != b'S'
                {
                    self.begin_implicit(&statement).await?;
                }
                let check =
                    |columns: Option<SchemaRef>| match statement
                        .promised
                        .get()
                        .is_none_or(|promised| *promised == types_of(columns.as_ref()))
                    {
                        true => Ok(()),
                        // Drivers know these words, and prepare the statement again.
                        false => Err(ErrorKind::Unsupported
                            .because("cached plan must not change result type")),
                    };
                // Before a write, since an error must change nothing.
                if statement.needs_transaction()
                    && statement
                        .promised
                        .get()
                        .is_some_and(|promised| !promised.is_empty())
                {
                    check(
                        self.columns_of(&statement, &parameter_types(&portal.parameters))
                            .await?,
                    )?;
                }
                let started = self.start(&statement, &portal.parameters).await?;
                check(started.columns())?;
                unstarted.insert(started)
            }
        };
        self.send_result(
            &statement,
            started,
            &portal.formats,
            usize::try_from(most)
                .ok()
                .filter(|&most| most > 0)
                .unwrap_or(usize::MAX),
        )
        .await?;
        self.portals.insert(name, portal);
        Ok(())
    }

    pub fn close(&mut self, mut body: Body) -> Outcome {
        match (body.0.try_get_u8()?, body.text()?) {
            (b'S', name) => drop(self.statements.remove(&name)),
            (_, name) => drop(self.portals.remove(&name)),
        }
        self.outbox.send(CloseComplete::new())
    }
}
