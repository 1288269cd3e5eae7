//! EXPLAIN of a query that runs on workers: each stage's operators, and with ANALYZE what passed between them.

use std::sync::Arc;

use datafusion::common::display::{PlanType, StringifiedPlan};
use datafusion::logical_expr::{ExplainFormat, LogicalPlan};
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::explain::ExplainExec;
use datafusion_distributed::{DistributedMetricsFormat, explain_analyze};
use futures::TryStreamExt;
use itertools::Itertools;

use super::coordinator::Coordinator;
use super::plan::Route;
use super::query::Attempt;
use crate::Result;
use crate::operators::Plan;
use crate::workers::Query;

pub(super) async fn plan(coordinator: &Coordinator, query: &Query) -> Result<Option<Plan>> {
    let (plan, runs) = match &query.optimized.plan {
        // The other formats show the logical plan.
        LogicalPlan::Explain(explain)
            if matches!(
                explain.explain_format,
                ExplainFormat::Indent | ExplainFormat::Tree
            ) =>
        {
            (&explain.plan, false)
        }
        LogicalPlan::Analyze(analyze) => (&analyze.input, true),
        _ => return Ok(None),
    };
    let Some(attempt) = Attempt::new(coordinator, query, plan).await? else {
        return Ok(None);
    };
    let mut text = section(&attempt, "Coordinator".to_owned(), &attempt.cut.last.plan).await?;
    for (number, stage) in attempt.cut.stages.iter().enumerate().rev() {
        let route = match &stage.route {
            Route::Whole => "whole".to_owned(),
            Route::Shuffle(keys) => format!(
                "by hash of {}",
                keys.iter()
                    .map(|&place| stage.plan.expressions()[place].clone().unalias())
                    .join(", ")
            ),
        };
        let workers = if stage.is_divided {
            attempt.crew.len()
        } else {
            1
        };
        text += &section(
            &attempt,
            format!("Stage {}: workers={workers}, sent {route}", number + 1),
            &stage.plan,
        )
        .await?;
    }
    if runs {
        let (plan, batches) = attempt.start(attempt.schema().await?, true)?;
        batches.try_for_each(async |_| Ok(())).await?;
        text += &explain_analyze(plan, DistributedMetricsFormat::PerTask).await?;
    }
    let schema = query.optimized.plan.schema().inner().clone();
    Ok(Some(Arc::new(ExplainExec::new(
        schema,
        vec![StringifiedPlan::new(PlanType::FinalPhysicalPlan, text)],
        false,
    ))))
}

async fn section(attempt: &Attempt, title: String, plan: &LogicalPlan) -> Result<String> {
    let operators = displayable(attempt.preview(plan).await?.as_ref())
        .indent(false)
        .to_string();
    Ok(format!(
        "{title}\n{}\n",
        operators.lines().map(|line| format!("  {line}")).join("\n")
    ))
}
