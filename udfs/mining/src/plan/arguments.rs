//! The named arguments of the two functions.

use arrow::datatypes::DataType;
use datafusion::error::Result;
use datafusion::logical_expr::Expr;
use datafusion::scalar::ScalarValue;

use crate::error::refuse;
use crate::question::{Kind, Question, Threshold};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Hash)]
pub(super) enum Function {
    FrequentItemsets,
    AssociationRules,
}

impl Function {
    pub fn named(name: &str) -> Option<Self> {
        [Self::FrequentItemsets, Self::AssociationRules]
            .into_iter()
            .find(|function| function.name().eq_ignore_ascii_case(name))
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::FrequentItemsets => "frequent_itemsets",
            Self::AssociationRules => "association_rules",
        }
    }

    pub fn example(self) -> String {
        let confidence = if self == Self::AssociationRules {
            ", min_confidence => 0.8"
        } else {
            ""
        };
        format!(
            "{}((SELECT items FROM baskets), min_support => 0.02{confidence})",
            self.name()
        )
    }

    /// Refuses arguments that are unknown, repeated or missing.
    pub fn check_names(self, names: &[String]) -> Result<()> {
        let (function, own) = (
            self.name(),
            if self == Self::AssociationRules {
                "min_confidence"
            } else {
                "kind"
            },
        );
        let given = |name: &str| names.iter().filter(|given| *given == name).count();
        for name in names {
            if !["min_support", "min_count", "max_size", own].contains(&&**name) {
                refuse!(
                    BadArgument,
                    "{function} has no argument {name}; it takes min_support or min_count, {own} and max_size"
                );
            } else if given(name) > 1 {
                refuse!(BadArgument, "{function} was given {name} twice");
            }
        }
        match given("min_support") + given("min_count") {
            0 => refuse!(
                BadArgument,
                "{function} needs a threshold: add min_support => 0.02 for a share of the baskets, or min_count => 50 for a number of them"
            ),
            2 => refuse!(
                BadArgument,
                "{function} takes min_support or min_count, not both"
            ),
            _ if self == Self::AssociationRules && given(own) == 0 => {
                refuse!(
                    BadArgument,
                    "{function} needs min_confidence: add min_confidence => 0.8, or 0 for every rule"
                )
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn constant(argument: &Expr) -> Option<&ScalarValue> {
    match argument {
        Expr::Alias(alias) => constant(&alias.expr),
        Expr::Literal(value, _) => Some(value),
        _ => None,
    }
}

/// The names have been checked.
pub(super) fn question(names: &[String], arguments: &[Expr]) -> Result<Question> {
    let mut question = Question {
        threshold: Threshold::Count(1),
        kind: Kind::All,
        max_size: usize::MAX,
        min_confidence: None,
    };
    for (name, argument) in names.iter().zip(arguments) {
        let Some(value) = constant(argument) else {
            refuse!(BadArgument, "{name} must be a constant or a parameter");
        };
        let (number, shown) = match value.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(Some(number))) if value.data_type() != DataType::Boolean => {
                (number, number.to_string())
            }
            _ if value.is_null() => (f64::NAN, "NULL".to_owned()),
            _ => (f64::NAN, format!("'{value}'")),
        };
        let is_whole = number >= 1.0 && number.fract() == 0.0;
        match &**name {
            "min_support" if number > 0.0 && number <= 1.0 => {
                question.threshold = Threshold::Support(number)
            }
            "min_support" => refuse!(
                BadArgument,
                "min_support is a share of the baskets, above 0 and at most 1, not {shown}; 2% is 0.02, and min_count takes a number of baskets"
            ),
            "min_count" if is_whole => question.threshold = Threshold::Count(number as u64),
            "min_count" => refuse!(
                BadArgument,
                "min_count is a whole number of baskets, at least 1, not {shown}; min_support takes a share of them"
            ),
            "min_confidence" if (0.0..=1.0).contains(&number) => {
                question.min_confidence = Some(number)
            }
            "min_confidence" => refuse!(
                BadArgument,
                "min_confidence is from 0 to 1, not {shown}; 80% is 0.8"
            ),
            "max_size" if is_whole => question.max_size = number as usize,
            "max_size" => refuse!(
                BadArgument,
                "max_size is a whole number of items, at least 1, not {shown}"
            ),
            _ => {
                question.kind = match &*value.to_string().to_lowercase() {
                    "all" => Kind::All,
                    "closed" => Kind::Closed,
                    "maximal" => Kind::Maximal,
                    _ => refuse!(
                        BadArgument,
                        "kind is 'all', 'closed' or 'maximal', not {shown}"
                    ),
                }
            }
        }
    }
    Ok(question)
}
