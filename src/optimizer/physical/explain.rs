//! EXPLAIN of our plans. DataFusion's would show the plan that its own planner makes.

use std::sync::Arc;

use datafusion::common::display::{PlanType, StringifiedPlan, ToStringifiedPlan};
use datafusion::error::Result;
use datafusion::logical_expr::{Analyze, Explain, ExplainFormat, LogicalPlan};
use datafusion::physical_plan::analyze::AnalyzeExec;
use datafusion::physical_plan::displayable;
use datafusion::physical_plan::explain::ExplainExec;

use super::Planning;
use crate::operators::Plan;

impl Planning<'_> {
    pub(super) async fn explain(&self, whole: &LogicalPlan, explain: &Explain) -> Result<Plan> {
        let (options, mut texts) = (&self.state.config_options().explain, Vec::new());
        let plan = self.query(&explain.plan).await?;
        let shown = displayable(plan.as_ref())
            .set_tree_maximum_render_width(options.tree_maximum_render_width);
        match explain.explain_format {
            ExplainFormat::Tree => texts.push(StringifiedPlan::new(
                PlanType::FinalPhysicalPlan,
                shown.tree_render().to_string(),
            )),
            ExplainFormat::Indent => {
                if !options.physical_plan_only {
                    texts.extend(
                        explain
                            .stringified_plans
                            .iter()
                            .cloned()
                            .chain([explain.plan.to_stringified(PlanType::FinalLogicalPlan)]),
                    );
                }
                if !options.logical_plan_only {
                    texts.push(StringifiedPlan::new(
                        PlanType::FinalPhysicalPlan,
                        shown
                            .set_show_schema(options.show_schema)
                            .indent(explain.verbose)
                            .to_string(),
                    ));
                }
            }
            // These show the logical plan.
            _ => {
                return self
                    .state
                    .query_planner()
                    .create_physical_plan(whole, self.state)
                    .await;
            }
        }
        Ok(Arc::new(ExplainExec::new(
            explain.schema.inner().clone(),
            texts,
            explain.verbose,
        )))
    }

    pub(super) async fn analyze(&self, analyze: &Analyze) -> Result<Plan> {
        let (options, input) = (
            &self.state.config_options().explain,
            self.query(&analyze.input).await?,
        );
        let builder = AnalyzeExec::builder(
            analyze.verbose,
            options.show_statistics,
            input,
            analyze.schema.inner().clone(),
        );
        Ok(Arc::new(
            builder
                .with_metric_types(options.analyze_level.included_types())
                .with_format(analyze.format.clone())
                .build(),
        ))
    }
}
