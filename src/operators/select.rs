//! WHERE and the SELECT list.

use std::sync::Arc;

use datafusion::error::Result;
use futures::StreamExt;
use itertools::Itertools;

use super::exec::{Operator, Run, coalesced};
use super::{Condition, Formula};
use crate::lazy::LazyStream;

pub(crate) struct Filter(pub Condition);

impl Operator for Filter {
    fn name(&self) -> &'static str {
        "WhereExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("terms", self.0.to_string())]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let batches = run
            .input(0)?
            .map(move |batch| run.timed(|| Ok(self.0.apply(batch?)?.0)));
        Ok(batches.boxed())
    }
}

pub(crate) struct Select(pub Vec<Formula>);

impl Operator for Select {
    fn name(&self) -> &'static str {
        "SelectExec"
    }

    fn details(&self) -> Vec<(&'static str, String)> {
        vec![("columns", self.0.iter().join(", "))]
    }

    fn start(self: Arc<Self>, run: Run) -> Result<LazyStream> {
        let batches = match self
            .0
            .iter()
            .all(|formula| matches!(formula, Formula::Column { .. }))
        {
            true => run.input(0)?,
            false => coalesced(run.input(0)?),
        };
        let batches =
            batches.map(move |batch| run.timed(|| Formula::evaluate_all(&self.0, &mut batch?)));
        Ok(batches.boxed())
    }
}
