//! A client's statement, and who answers it.

use std::sync::OnceLock;

use arrow::datatypes::Fields;
use sqlparser::ast;
use terrane_sql::{Continuous, Copy};

use super::catalog::CatalogQuery;
use super::settings::Local;
use super::types::PgType;
use crate::{Prepared, Result, Session};

pub(super) enum Kind {
    Engine(Prepared),
    Catalog(Box<CatalogQuery>),
    /// It is about the connection.
    Local(Local),
}

pub(super) struct Statement {
    pub kind: Kind,
    /// Of its text.
    pub bytes: usize,
    /// The types of parameters, as the client gave them: 0 leaves one open.
    pub declared: Vec<u32>,
    pub parameters: OnceLock<Fields>,
    /// The types of columns that the client has been told, and will read its rows by.
    pub promised: OnceLock<Vec<PgType>>,
}

impl Statement {
    pub fn new(sql: &str, declared: Vec<u32>, session: &Session) -> Result<Self> {
        let kind = match CatalogQuery::of(sql, session)? {
            Some(query) => Kind::Catalog(Box::new(query)),
            None => {
                let prepared = Prepared::new(sql)?;
                prepared
                    .standard()
                    .and_then(Local::of)
                    .map_or(Kind::Engine(prepared), Kind::Local)
            }
        };
        Ok(Self {
            kind,
            bytes: sql.len(),
            declared,
            parameters: OnceLock::new(),
            promised: OnceLock::new(),
        })
    }

    pub fn prepared(&self) -> Option<&Prepared> {
        match &self.kind {
            Kind::Engine(prepared) => Some(prepared),
            _ => None,
        }
    }

    /// The statement, if it is a COPY from the client or to it.
    pub fn copy(&self) -> Option<&Copy> {
        match &self.prepared()?.parsed.statement {
            terrane_sql::Statement::Copy(copy) if copy.path.is_none() => Some(copy),
            _ => None,
        }
    }

    /// Whether a later error should undo it.
    pub fn needs_transaction(&self) -> bool {
        self.prepared().is_some_and(|prepared| {
            prepared.writes()
                && !matches!(
                    prepared.parsed.statement,
                    terrane_sql::Statement::Optimize { .. }
                )
        })
    }

    /// Whether it can be started just to learn its columns.
    pub fn only_reads(&self) -> bool {
        use terrane_sql::Statement::{Backup, Check, Copy};
        match &self.kind {
            Kind::Engine(prepared) => {
                !prepared.writes()
                    && !prepared.is_control()
                    && !matches!(prepared.parsed.statement, Copy(_) | Backup(_) | Check)
            }
            Kind::Catalog(_) => true,
            Kind::Local(local) => matches!(local, Local::Show(_)),
        }
    }

    /// What CommandComplete says, given the rows that were written or else sent. `None` if there was no statement.
    pub fn tag(&self, rows: u64) -> Option<String> {
        use ast::Statement::*;
        use terrane_sql::Statement as Own;
        let prepared = match &self.kind {
            Kind::Engine(prepared) => prepared,
            Kind::Catalog(_) => return Some(format!("SELECT {rows}")),
            Kind::Local(local) => return Some(local.tag().to_owned()),
        };
        let words = match (&prepared.parsed.statement, prepared.standard()) {
            (Own::Empty, _) => return None,
            (_, Some(Insert(_))) => return Some(format!("INSERT 0 {rows}")),
            (_, Some(Update(_))) => return Some(format!("UPDATE {rows}")),
            (_, Some(Delete(_))) => return Some(format!("DELETE {rows}")),
            (Own::Copy(_), _) => return Some(format!("COPY {rows}")),
            (_, Some(Drop { object_type, .. })) => return Some(format!("DROP {object_type}")),
            (_, Some(CreateTable(create))) if create.query.is_none() => "CREATE TABLE",
            (_, Some(CreateView(_))) => "CREATE VIEW",
            (_, Some(Truncate(_))) => "TRUNCATE TABLE",
            (_, Some(StartTransaction { .. })) => "BEGIN",
            (_, Some(Commit { .. })) => "COMMIT",
            (_, Some(Rollback { .. })) => "ROLLBACK",
            (_, Some(Savepoint { .. })) => "SAVEPOINT",
            (_, Some(ReleaseSavepoint { .. })) => "RELEASE",
            (_, Some(Set(_))) => "SET",
            (_, Some(Reset(_))) => "RESET",
            (Own::Alter(alter), _) if !alter.explain => "ALTER TABLE",
            (Own::Migrate(migrate), _) if !migrate.explain => "MIGRATE TABLE",
            (Own::Optimize { explain: false, .. }, _) => "OPTIMIZE",
            (Own::Continuous(Continuous::Create(_)), _) => "CREATE CONTINUOUS QUERY",
            (Own::Continuous(Continuous::Drop { .. }), _) => "DROP CONTINUOUS QUERY",
            _ => return Some(format!("SELECT {rows}")),
        };
        Some(words.to_owned())
    }
}
