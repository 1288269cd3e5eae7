//! A call as a node of a logical plan, whose input is the call's query.

use std::cmp::Ordering;
use std::fmt;
use std::sync::Arc;

use datafusion::common::{DFSchema, DFSchemaRef};
use datafusion::error::Result;
use datafusion::execution::memory_pool::MemoryReservation;
use datafusion::logical_expr::planner::{
    PlannedRelation, RelationPlanner, RelationPlannerContext, RelationPlanning,
};
use datafusion::logical_expr::{
    Expr, Extension, LogicalPlan, LogicalPlanBuilder, UserDefinedLogicalNodeCore,
};
use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, TableFactor};
use sqlparser::dialect::GenericDialect;
use sqlparser::parser::Parser;

use super::arguments::{self, Function};
use crate::error::refuse;
use crate::input::Shape;
use crate::question::Question;
use crate::{Window, output};

/// Plans calls of `frequent_itemsets` and `association_rules`. They cannot be DataFusion's table functions,
/// which take neither a query nor named arguments.
#[derive(Debug)]
pub struct MiningFunctions;

impl RelationPlanner for MiningFunctions {
    fn plan_relation(
        &self,
        relation: TableFactor,
        context: &mut dyn RelationPlannerContext,
    ) -> Result<RelationPlanning> {
        let call = match &relation {
            TableFactor::Table {
                name,
                alias,
                args: Some(call),
                ..
            } => Some((name, alias, &call.args)),
            TableFactor::Function {
                name, alias, args, ..
            } => Some((name, alias, args)),
            _ => None,
        };
        let ours = call.and_then(|(name, alias, given)| {
            Some((
                Function::named(&name.0.last()?.as_ident()?.value)?,
                alias,
                given,
            ))
        });
        let Some((function, alias, given)) = ours else {
            return Ok(RelationPlanning::Original(Box::new(relation)));
        };
        let Some((query, named)) = given
            .split_first()
            .and_then(|(first, named)| Some((query_of(first)?, named)))
        else {
            refuse!(
                BadCall,
                "the first argument is a query in its own parentheses, as in {}",
                function.example()
            );
        };
        let input = context.plan(TableFactor::Derived {
            lateral: false,
            subquery: query,
            alias: None,
            sample: None,
        })?;
        if !input.all_out_ref_exprs().is_empty() {
            refuse!(
                BadCall,
                "the query of {} cannot name columns of the query around it",
                function.name()
            );
        }
        let (mut names, mut values) = (Vec::new(), Vec::new());
        for argument in named {
            let (name, value) = match argument {
                FunctionArg::Named {
                    name,
                    arg: FunctionArgExpr::Expr(value),
                    ..
                }
                | FunctionArg::ExprNamed {
                    name: ast::Expr::Identifier(name),
                    arg: FunctionArgExpr::Expr(value),
                    ..
                } => (name, value),
                _ => refuse!(
                    BadArgument,
                    "arguments after the query are named with =>, as in {}",
                    function.example()
                ),
            };
            names.push(name.value.to_lowercase());
            values.push(context.sql_to_expr(value.clone(), &DFSchema::empty())?);
        }
        function.check_names(&names)?;
        let mining = Mining::try_new(function, input, names, values)?;
        // Parameters and sums are checked once they have been worked out.
        if mining
            .arguments
            .iter()
            .all(|argument| arguments::constant(argument).is_some())
        {
            mining.question()?;
        }
        let plan = LogicalPlanBuilder::from(LogicalPlan::Extension(Extension {
            node: Arc::new(mining),
        }));
        let plan = if alias.is_none() {
            plan.alias(function.name())?
        } else {
            plan
        };
        Ok(RelationPlanning::Planned(Box::new(PlannedRelation::new(
            plan.build()?,
            alias.clone(),
        ))))
    }
}

fn query_of(argument: &FunctionArg) -> Option<Box<ast::Query>> {
    use ast::Expr::{Function, Nested, Subquery, Tuple};
    let mut argument = expression_of(argument)?;
    while let Nested(inner) = argument
        && matches!(**inner, Nested(_) | Subquery(_) | Tuple(_))
    {
        argument = inner;
    }
    let parts = match argument {
        Subquery(query) => return Some(query.clone()),
        Nested(part) => std::slice::from_ref(&**part),
        Tuple(parts) => parts,
        _ => return None,
    };
    // The parser takes `(VALUES (1, 2), (3, 4))` for a call of a function and a tuple.
    let row = |(place, part): (usize, &ast::Expr)| match (place, part) {
        (
            0,
            Function(ast::Function {
                name,
                args: ast::FunctionArguments::List(list),
                ..
            }),
        ) if name.to_string().eq_ignore_ascii_case("values") => list
            .args
            .iter()
            .map(|value| expression_of(value).cloned())
            .collect(),
        (1.., Nested(value)) => Some(vec![*value.clone()]),
        (1.., Tuple(values)) => Some(values.clone()),
        _ => None,
    };
    let rows = parts
        .iter()
        .enumerate()
        .map(|part| row(part).map(ast::Parens::with_empty_span));
    let mut query = Parser::new(&GenericDialect)
        .try_with_sql("VALUES (1)")
        .ok()?
        .parse_query()
        .ok()?;
    *query.body = ast::SetExpr::Values(ast::Values {
        explicit_row: false,
        value_keyword: false,
        rows: rows.collect::<Option<_>>()?,
    });
    Some(query)
}

fn expression_of(argument: &FunctionArg) -> Option<&ast::Expr> {
    match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    }
}

/// A call of `frequent_itemsets` or `association_rules` in a logical plan.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mining {
    function: Function,
    input: LogicalPlan,
    names: Vec<String>,
    arguments: Vec<Expr>,
    pub(super) shape: Shape,
    schema: DFSchemaRef,
}

impl Mining {
    fn try_new(
        function: Function,
        input: LogicalPlan,
        names: Vec<String>,
        arguments: Vec<Expr>,
    ) -> Result<Self> {
        let shape = Shape::of(function.name(), input.schema().fields())?;
        let schema = Arc::new(
            output::schema(function == Function::AssociationRules, &shape.item).try_into()?,
        );
        Ok(Self {
            function,
            input,
            names,
            arguments,
            shape,
            schema,
        })
    }

    /// The call that a node of a plan is, if it is one.
    pub fn of(node: &LogicalPlan) -> Option<&Self> {
        match node {
            LogicalPlan::Extension(found) => found.node.as_any().downcast_ref(),
            _ => None,
        }
    }

    /// The query that gives the baskets.
    pub fn input(&self) -> &LogicalPlan {
        &self.input
    }

    pub(super) fn question(&self) -> Result<Question> {
        arguments::question(&self.names, &self.arguments)
    }

    /// Something that keeps the call's answer current, starting from no baskets. It gives the columns at
    /// these places. The plan must be optimized, so that its arguments are constants.
    pub fn window(
        &self,
        columns: Vec<usize>,
        threads: usize,
        memory: MemoryReservation,
    ) -> Result<Window> {
        Window::new(
            self.question()?,
            self.shape.clone(),
            columns,
            threads,
            memory,
        )
    }
}

impl PartialOrd for Mining {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        (self.function, &self.input, &self.names, &self.arguments).partial_cmp(&(
            other.function,
            &other.input,
            &other.names,
            &other.arguments,
        ))
    }
}

impl fmt::Display for Mining {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}", self.function.name())?;
        self.names
            .iter()
            .zip(&self.arguments)
            .try_for_each(|(name, argument)| {
                match arguments::constant(argument)
                    .map(|value| value.cast_to(&arrow::datatypes::DataType::Utf8))
                {
                    Some(Ok(value)) => write!(f, ", {name}={value}"),
                    _ => write!(f, ", {name}={argument}"),
                }
            })
    }
}

impl UserDefinedLogicalNodeCore for Mining {
    fn name(&self) -> &str {
        "Mining"
    }

    fn inputs(&self) -> Vec<&LogicalPlan> {
        vec![&self.input]
    }

    fn schema(&self) -> &DFSchemaRef {
        &self.schema
    }

    fn expressions(&self) -> Vec<Expr> {
        self.arguments.clone()
    }

    /// The input's columns too, since one may share its name with a column of the answer.
    fn prevent_predicate_push_down_columns(&self) -> std::collections::HashSet<String> {
        self.schema
            .fields()
            .iter()
            .chain(self.input.schema().fields())
            .map(|field| field.name().clone())
            .collect()
    }

    fn fmt_for_explain(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "Mining: {self}")
    }

    fn with_exprs_and_inputs(
        &self,
        arguments: Vec<Expr>,
        mut inputs: Vec<LogicalPlan>,
    ) -> Result<Self> {
        Self::try_new(
            self.function,
            inputs.swap_remove(0),
            self.names.clone(),
            arguments,
        )
    }

    fn necessary_children_exprs(&self, _: &[usize]) -> Option<Vec<Vec<usize>>> {
        Some(vec![(0..self.input.schema().fields().len()).collect()])
    }
}
