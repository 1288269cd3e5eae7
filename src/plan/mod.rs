//! From a parsed query to a logical plan on one snapshot, and from there to a stream of rows.

mod context;
mod counted_sets;
mod execute;
mod mentions;
mod misreadings;
mod names;
mod normalize;
mod relations;
mod row_values;
mod using;

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::datatypes::Field;
use chrono::DateTime;
use datafusion::catalog::TableProvider;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::execution::SessionState;
use datafusion::logical_expr::simplify::SimplifyContext;
use datafusion::logical_expr::{Expr, LogicalPlan};
use datafusion::optimizer::simplify_expressions::ExprSimplifier;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::scalar::ScalarValue;
use datafusion::sql::planner::{PlannerContext, SqlToRel};
use parking_lot::Mutex;
use sqlparser::ast::{self, ColumnDef, Ident, Query};
use terrane_sql::Spellings;
use terrane_store::{Transaction, View};

use self::context::Context;
pub(crate) use self::execute::{partitions_in_order, with_names};
use self::mentions::Mentions;
use self::names::Names;
use self::normalize::Normalizer;
pub(crate) use self::relations::{addressed, plain_name, renamed, supplied_table};
use crate::error::refuse;
use crate::history::Trace;
use crate::{Result, optimizer};

/// Plans and runs the queries of one statement.
#[derive(Clone, Copy)]
pub(crate) struct Planner<'a> {
    pub state: &'a SessionState,
    pub transaction: &'a Transaction,
    pub trace: &'a Arc<Trace>,
    pub spellings: &'a Spellings,
    pub parameters: &'a [ScalarValue],
    /// The stack that the statement's own tree may take.
    pub stack_bytes: usize,
    /// Whether it plans a continuous query, which reads another's stored answer even in a transaction.
    pub is_standing: bool,
}

/// A query, not yet analyzed or optimized.
#[derive(Clone)]
pub(crate) struct Planned {
    pub plan: LogicalPlan,
    /// The names of its columns as the user should see them. Inside, they are folded and unique.
    pub names: Vec<String>,
    /// The tables and views that it names.
    pub depends_on: BTreeSet<String>,
    /// Something that it reads which can change without a commit, such as a file.
    pub outside: Option<String>,
    /// The stack that the views under it may take.
    pub stack_bytes: usize,
}

/// What a write gives the query that it builds.
#[derive(Default)]
pub(crate) struct Supplied {
    /// What [`supplied_table`] stands for.
    pub table: Option<Arc<dyn TableProvider>>,
    /// The types that a VALUES list should take.
    pub values_schema: Option<DFSchemaRef>,
    /// Whether placeholders stay in the plan, with the types that their neighbours suggest.
    pub keeps_placeholders: bool,
}

impl From<LogicalPlan> for Planned {
    fn from(plan: LogicalPlan) -> Self {
        Self {
            names: plan
                .schema()
                .fields()
                .iter()
                .map(|f| f.name().clone())
                .collect(),
            plan,
            depends_on: BTreeSet::new(),
            outside: None,
            stack_bytes: 0,
        }
    }
}

impl<'a> Planner<'a> {
    pub async fn query(self, query: Query) -> Result<Planned> {
        self.query_with(query, Supplied::default()).await
    }

    pub async fn query_with(self, query: Query, supplied: Supplied) -> Result<Planned> {
        self.nested_query(query, supplied, None, 0).await
    }

    /// `depth` counts the views that the query is inside.
    async fn nested_query(
        self,
        mut query: Query,
        supplied: Supplied,
        view: Option<&'a View>,
        depth: usize,
    ) -> Result<Planned> {
        let mut normalizer = Normalizer::new(self.spellings);
        normalizer.names.note_aliases(&query, self.spellings);
        normalizer.run(&mut query)?;

        let mut context = self.context(normalizer.names);
        (context.supplied, context.view) = (supplied.table, view);
        let has_tables = !normalizer.relations.is_empty();
        let stack_bytes = context.open(normalizer.relations, depth).await?;
        // A view may have an `unnest` too.
        if normalizer.has_unnest || !context.opened.is_empty() {
            let planners = &mut context.relation_planners;
            planners.insert(0, Arc::new(crate::optimizer::UnnestedRelations::default()));
        }
        let plan_of = |query, context: &Context| {
            let (statement, mut scope) = (ast::Statement::Query(Box::new(query)), self.scope());
            scope.set_table_schema(supplied.values_schema.clone());
            SqlToRel::new(context).sql_statement_to_plan_with_context(statement, &mut scope)
        };
        context.mentions = has_tables.then(|| Mentions::of(&query)).flatten();
        let plan = match context
            .mentions
            .as_ref()
            .map(|_| plan_of(query.clone(), &context))
        {
            Some(Ok(plan)) => plan,
            // An error is to suggest any of the columns.
            _ => {
                context.mentions = None;
                plan_of(query, &context)?
            }
        };
        if matches!(plan, LogicalPlan::Ddl(_) | LogicalPlan::Dml(_)) {
            refuse!(
                Unsupported,
                "a query cannot write; use CREATE TABLE … AS, or INSERT"
            );
        }
        let plan = match normalizer.has_counted_sets {
            true => counted_sets::count_repeats(plan)?,
            false => plan,
        };
        let plan = match normalizer.has_placeholders && !supplied.keeps_placeholders {
            true => plan.with_param_values(self.parameters.to_vec())?,
            false => plan,
        };

        let (mut names, fields) = (context.names.into_inner(), plan.schema().fields().iter());
        self.spellings
            .iter()
            .for_each(|spelled| names.note(spelled));
        Ok(Planned {
            names: fields.map(|field| names.spelled(field.name())).collect(),
            plan,
            depends_on: context.depends_on.into_inner(),
            outside: context.outside.into_inner(),
            stack_bytes,
        })
    }

    /// The columns of a query, and the tables and views that it names. Nothing is run.
    pub async fn columns_of(self, query: Query) -> Result<(Vec<Field>, Vec<String>)> {
        let planned = self.query(query).await?;
        let (analyzer, options) = (self.state.analyzer(), self.state.config_options());
        let plan = analyzer.execute_and_check(planned.plan, options, |_, _| {})?;
        let fields = (planned.names.into_iter().zip(plan.schema().fields()))
            .map(|(name, field)| field.as_ref().clone().with_name(name).with_nullable(true));
        Ok((fields.collect(), Vec::from_iter(planned.depends_on)))
    }

    /// An expression that needs no query, ready to evaluate on batches with `schema`'s columns.
    pub fn expression(self, sql: ast::Expr, schema: &DFSchema) -> Result<Arc<dyn PhysicalExpr>> {
        Ok(self
            .state
            .create_physical_expr(self.logical_expression(sql, schema)?, schema)?)
    }

    /// The same, analyzed and with its constants folded.
    pub fn logical_expression(self, mut sql: ast::Expr, schema: &DFSchema) -> Result<Expr> {
        let mut normalizer = Normalizer::new(self.spellings);
        normalizer.run(&mut sql)?;
        if normalizer.has_query {
            refuse!(
                Unsupported,
                "a subquery is not allowed in DEFAULT, CHECK, USING or ON CONFLICT"
            );
        }
        let context = self.context(normalizer.names);
        let logical = SqlToRel::new(&context).sql_to_expr(sql, schema, &mut self.scope())?;
        if logical.exists(|part| {
            Ok(matches!(
                part,
                Expr::AggregateFunction(_) | Expr::WindowFunction(_) | Expr::Unnest(_)
            ))
        })? {
            refuse!(
                Invalid,
                "DEFAULT, CHECK, USING and ON CONFLICT work on one row, and take no aggregate, window function or unnest"
            );
        }
        self.simplify(logical, schema)
    }

    /// The Arrow field for a type in SQL.
    pub fn field(self, sql: &ast::DataType) -> Result<Field> {
        let column = ColumnDef {
            name: Ident::new("column"),
            data_type: sql.clone(),
            options: Vec::new(),
        };
        let context = self.context(Names::default());
        let schema = SqlToRel::new(&context).build_schema(vec![column])?;
        Ok(schema.field(0).clone())
    }

    /// The value of a placeholder such as `$1`.
    pub fn parameter(self, placeholder: &str) -> Result<&'a ScalarValue> {
        let number = placeholder
            .strip_prefix('$')
            .and_then(|n| n.parse::<usize>().ok());
        match number.and_then(|number| self.parameters.get(number.checked_sub(1)?)) {
            Some(value) => Ok(value),
            None => refuse!(
                Invalid,
                "no value was given for {placeholder}; parameters are $1, $2 and so on"
            ),
        }
    }

    /// Binds parameters, coerces types and folds constants, `now()` among them.
    fn simplify(self, expression: Expr, schema: &DFSchema) -> Result<Expr> {
        if matches!(expression, Expr::Column(_)) {
            return Ok(expression);
        }
        let bound = expression.transform_up(|part| match &part {
            Expr::Placeholder(placeholder) => {
                let value = self.parameter(&placeholder.id)?.clone();
                Ok(Transformed::yes(Expr::Literal(value, None)))
            }
            _ => Ok(Transformed::no(part)),
        })?;
        self.fold(optimizer::analyze_expression(bound.data, schema)?, schema)
    }

    /// Folds the constants of an analyzed expression.
    pub fn fold(self, analyzed: Expr, schema: &DFSchema) -> Result<Expr> {
        let context = SimplifyContext::builder()
            .with_schema(Arc::new(schema.clone()))
            .with_config_options(self.state.config_options().clone())
            .with_query_execution_start_time(self.now());
        Ok(ExprSimplifier::new(context.build()).simplify(analyzed)?)
    }

    /// As in PostgreSQL, `now()` is when the transaction began.
    fn now(self) -> Option<DateTime<chrono::Utc>> {
        DateTime::from_timestamp_micros(self.transaction.now())
    }

    /// Tells the planner the parameters' types, which it would otherwise guess from their neighbours.
    fn scope(self) -> PlannerContext {
        let field = |value: &ScalarValue| {
            (*value != ScalarValue::Null).then(|| Arc::new(Field::new("", value.data_type(), true)))
        };
        let fields = self.parameters.iter().map(field);
        PlannerContext::new().with_prepare_param_data_types(fields.collect())
    }

    fn context(self, names: Names) -> Context<'a> {
        Context {
            planner: self,
            opened: HashMap::new(),
            supplied: None,
            view: None,
            mentions: None,
            relation_planners: self.state.relation_planners().to_vec(),
            names: Mutex::new(names),
            depends_on: Mutex::default(),
            outside: Mutex::default(),
        }
    }
}
