//! Turns the forms in which clients ask the catalog into ones that DataFusion plans.

use std::ops::ControlFlow;

use datafusion_pg_catalog::sql::rules::{self, SqlStatementRewriteRule};
use itertools::Itertools;
use sqlparser::ast::*;
use terrane_sql::for_each_own_expression;

use super::{parts_of, tables};

/// Makes the names of a result's columns differ, as DataFusion needs. What follows it is not shown.
const MARK: char = '\u{1}';
const AGGREGATES: [&str; 8] = [
    "count",
    "min",
    "max",
    "sum",
    "array_agg",
    "string_agg",
    "bool_or",
    "bool_and",
];

pub(super) fn shown_name(name: &str) -> &str {
    name.split(MARK).next().unwrap_or(name)
}

pub(super) fn type_named(data_type: &DataType) -> String {
    data_type
        .to_string()
        .to_lowercase()
        .trim_start_matches("pg_catalog.")
        .replace('"', "")
}

pub(super) fn for_datafusion(mut statement: Statement) -> Statement {
    if let Statement::Query(query) = &mut statement {
        name_columns(query);
    }
    let _ = VisitMut::visit(&mut statement, &mut Rewriter { laterals: 0 });
    let rules: [&dyn SqlStatementRewriteRule; 6] = [
        &rules::ResolveUnqualifiedIdentifier,
        &rules::RewriteArrayAnyAllOperation,
        &rules::StripCallableQualifier,
        &rules::FixArrayLiteral,
        &rules::CurrentUserVariableToSessionUserFunctionCall,
        &rules::StripCollate,
    ];
    rules
        .into_iter()
        .fold(statement, |statement, rule| rule.rewrite(statement))
}

fn selects_of(body: &mut SetExpr) -> Vec<&mut Select> {
    match body {
        SetExpr::Select(select) => vec![select],
        SetExpr::SetOperation { left, right, .. } => selects_of(left)
            .into_iter()
            .chain(selects_of(right))
            .collect(),
        _ => Vec::new(),
    }
}

fn usual_name(expression: &Expr) -> String {
    match expression {
        Expr::Identifier(name) => name.value.to_lowercase(),
        Expr::CompoundIdentifier(parts) => parts
            .last()
            .map_or(String::new(), |name| name.value.to_lowercase()),
        Expr::Function(call) => parts_of(&call.name).1,
        Expr::Cast { expr, .. } | Expr::Nested(expr) => usual_name(expr),
        _ => "?column?".to_owned(),
    }
}

fn name_columns(query: &mut Query) {
    for select in selects_of(&mut query.body) {
        let has_wildcard = select.projection.iter().any(|item| {
            matches!(
                item,
                SelectItem::Wildcard(_) | SelectItem::QualifiedWildcard(..)
            )
        });
        for (place, item) in select.projection.iter_mut().enumerate() {
            if let SelectItem::UnnamedExpr(expr) = item
                && (has_wildcard
                    || !matches!(expr, Expr::Identifier(_) | Expr::CompoundIdentifier(_)))
            {
                *item = SelectItem::ExprWithAlias {
                    alias: Ident::with_quote('"', format!("{}{MARK}{place}", usual_name(expr))),
                    expr: expr.clone(),
                };
            }
        }
    }
}

fn expression_of(item: &mut SelectItem) -> Option<&mut Expr> {
    match item {
        SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. } => Some(expr),
        _ => None,
    }
}

fn template(sql: &str) -> Expr {
    terrane_sql::parse_expression(sql).expect("it is written here")
}

fn call(name: &str, argument: Expr) -> Expr {
    let Expr::Function(mut call) = template(&format!("{name}()")) else {
        unreachable!("it is a call")
    };
    if let FunctionArguments::List(list) = &mut call.args {
        list.args.push(FunctionArg::Unnamed(argument.into()));
    }
    Expr::Function(call)
}

fn summarizes(select: &mut Select) -> bool {
    let mut found = false;
    for_each_own_expression(
        &mut select.projection,
        |part| found |= matches!(part, Expr::Function(call) if AGGREGATES.contains(&parts_of(&call.name).1.as_str())),
    );
    found
}

/// Whether it joins something that never has a row. Those are the queries with the rarest SQL.
fn is_always_empty(select: &mut Select) -> bool {
    let is_empty = |factor: &TableFactor| match factor {
        TableFactor::Table {
            name,
            args: Some(arguments),
            ..
        } if parts_of(name).1 == "unnest" => arguments
            .args
            .iter()
            .all(|argument| argument.to_string().ends_with("options")),
        TableFactor::Table { name, .. } => tables::is_always_empty(&parts_of(name).1),
        _ => false,
    };
    let has_empty = |from: &TableWithJoins| {
        let is_kept = |join: &Join| {
            matches!(
                join.join_operator,
                JoinOperator::Right(_) | JoinOperator::RightOuter(_) | JoinOperator::FullOuter(_)
            )
        };
        let inner = from.joins.iter().filter(|join| {
            matches!(
                join.join_operator,
                JoinOperator::Join(_) | JoinOperator::Inner(_) | JoinOperator::CrossJoin(_)
            )
        });
        !from.joins.iter().any(is_kept)
            && (is_empty(&from.relation) || inner.into_iter().any(|join| is_empty(&join.relation)))
    };
    select.from.iter().any(has_empty)
        && select
            .projection
            .iter_mut()
            .all(|item| expression_of(item).is_some())
        && !summarizes(select)
}

fn empty(select: &mut Select) {
    for item in &mut select.projection {
        let alias = match &mut *item {
            SelectItem::ExprWithAlias { alias, .. } => alias.clone(),
            other => Ident::with_quote(
                '"',
                expression_of(other).map_or(String::new(), |expression| usual_name(expression)),
            ),
        };
        *item = SelectItem::ExprWithAlias {
            expr: template("NULL"),
            alias,
        };
    }
    (select.from, select.selection, select.having) = (Vec::new(), Some(template("false")), None);
    select.group_by = GroupByExpr::Expressions(Vec::new(), Vec::new());
}

struct Rewriter {
    laterals: usize,
}

impl Rewriter {
    /// DataFusion takes a subquery that refers to the row only if it is an aggregate, or a lateral join.
    fn join_subqueries(&mut self, select: &mut Select) {
        let has_groups = !matches!(&select.group_by, GroupByExpr::Expressions(keys, _) if keys.is_empty())
            || summarizes(select);
        if select.from.is_empty()
            || has_groups
            || select
                .projection
                .iter_mut()
                .any(|item| expression_of(item).is_none())
        {
            return;
        }
        let mut joins = Vec::new();
        for_each_own_expression(&mut select.projection, |part| {
            if let Expr::Subquery(subquery) = part
                && selects_of(&mut subquery.body)
                    .into_iter()
                    .all(|inner| !inner.from.is_empty() && !summarizes(inner))
            {
                self.laterals += 1;
                let name = format!("lateral_{}", self.laterals);
                let columns = vec![TableAliasColumnDef::from_name(&name)];
                let alias = TableAlias {
                    explicit: true,
                    name: Ident::new(&name),
                    columns,
                    at: None,
                };
                let relation = TableFactor::Derived {
                    lateral: true,
                    subquery: subquery.clone(),
                    alias: Some(alias),
                    sample: None,
                };
                joins.push(Join {
                    relation,
                    global: false,
                    join_operator: JoinOperator::LeftOuter(JoinConstraint::On(template("true"))),
                });
                *part = Expr::Identifier(Ident::new(name));
            }
        });
        if !joins.is_empty() {
            let others = select.from.split_off(1).into_iter().flat_map(|from| {
                let crossed = Join {
                    relation: from.relation,
                    global: false,
                    join_operator: JoinOperator::CrossJoin(JoinConstraint::None),
                };
                [crossed].into_iter().chain(from.joins)
            });
            select.from[0].joins.extend(others.chain(joins));
        }
    }
}

impl VisitorMut for Rewriter {
    type Break = ();

    fn pre_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        let emptied = selects_of(&mut query.body)
            .into_iter()
            .map(|select| is_always_empty(select).then(|| empty(select)).is_some())
            .collect_vec();
        if !emptied.is_empty() && !emptied.contains(&false) {
            query.order_by = None;
        }
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, query: &mut Query) -> ControlFlow<()> {
        selects_of(&mut query.body)
            .into_iter()
            .for_each(|select| self.join_subqueries(select));
        ControlFlow::Continue(())
    }

    /// An OID that is cast to `regclass` or the like is wanted as a name, unless it is compared.
    fn pre_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        let is_alias = |data_type: &DataType| {
            ["regclass", "regtype", "regnamespace"].contains(&type_named(data_type).as_str())
        };
        let as_number = |operand: &mut Expr| {
            if let Expr::Cast {
                expr, data_type, ..
            } = operand
                && is_alias(data_type)
            {
                *operand = call(&format!("terrane_{}", type_named(data_type)), *expr.clone());
            }
        };
        if let Expr::BinaryOp { op, .. } = expression
            && let BinaryOperator::PGCustomBinaryOperator(name) = op
            && let Some(Ok(Expr::BinaryOp { op: plain, .. })) = name
                .last()
                .map(|sign| terrane_sql::parse_expression(&format!("a {sign} b")))
        {
            *op = plain;
        }
        match expression {
            Expr::BinaryOp {
                left,
                op: BinaryOperator::Eq | BinaryOperator::NotEq,
                right,
            } => [left, right]
                .into_iter()
                .for_each(|operand| as_number(operand)),
            Expr::InList { list, .. } => list.iter_mut().for_each(as_number),
            Expr::Cast {
                expr, data_type, ..
            } => match type_named(data_type).as_str() {
                "oid" | "int" | "integer" => as_number(expr),
                "name" | "char" => *data_type = DataType::Text,
                _ if !is_alias(data_type) => {}
                _ if matches!(**expr, Expr::Value(_)) => as_number(expression),
                alias => *expression = call(&format!("name_of_{alias}"), *expr.clone()),
            },
            _ => {}
        }
        ControlFlow::Continue(())
    }

    fn post_visit_expr(&mut self, expression: &mut Expr) -> ControlFlow<()> {
        if let Expr::Function(Function {
            name,
            args: FunctionArguments::Subquery(query),
            ..
        }) = expression
            && parts_of(name).1 == "array"
            && let [select] = &mut selects_of(&mut query.body)[..]
            && let Some(item) = select.projection.first_mut().and_then(expression_of)
        {
            if select.from.is_empty() && select.selection.is_some() {
                *expression = template("CAST([] AS TEXT[])");
            } else {
                (*item, query.order_by) = (call("array_agg", item.clone()), None);
                *expression = Expr::Subquery(query.clone());
            }
        }
        ControlFlow::Continue(())
    }
}
