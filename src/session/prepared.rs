//! A statement that is parsed once, and planned for each run, since a plan is of one snapshot.

use sqlparser::ast;
use terrane_sql::{Parsed, Statement};

use super::dispatch::{Work, without_with};
use crate::{Result, stack};

/// A statement for [`Session::execute`](super::Session::execute). Any session can run it, any number of times.
pub struct Prepared {
    pub(crate) sql: String,
    pub(crate) parsed: Parsed,
}

impl Prepared {
    /// Parses one statement.
    pub fn new(sql: &str) -> Result<Self> {
        Ok(Self {
            parsed: terrane_sql::parse(sql)?,
            sql: sql.to_owned(),
        })
    }

    /// The highest `n` of its `$n`.
    pub fn parameter_count(&self) -> usize {
        self.parsed.parameters
    }

    /// Whether it may change the database.
    pub fn writes(&self) -> bool {
        !self.is_control() && Work::Statement(&self.parsed.statement).writes()
    }

    /// The statement, if sqlparser knows it. A write comes without its WITH.
    pub(crate) fn standard(&self) -> Option<&ast::Statement> {
        match &self.parsed.statement {
            Statement::Standard(statement) => Some(without_with(statement).0),
            _ => None,
        }
    }

    /// Whether it is about the session itself.
    pub(crate) fn is_control(&self) -> bool {
        use ast::Statement::*;
        self.parsed.statement == Statement::Empty
            || matches!(
                self.standard(),
                Some(
                    StartTransaction { .. }
                        | Commit { .. }
                        | Rollback { .. }
                        | Savepoint { .. }
                        | ReleaseSavepoint { .. }
                        | Set(_)
                        | Reset(_)
                )
            )
    }
}

impl std::fmt::Debug for Prepared {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Prepared").field(&self.sql).finish()
    }
}

impl Drop for Prepared {
    fn drop(&mut self) {
        let tree = std::mem::replace(&mut self.parsed.statement, Statement::Empty);
        let _ = stack::guarded(self.parsed.stack_bytes, || drop(tree));
    }
}
